{{- if .Values.aggregatedAPI.enabled }}
apiVersion: v1
kind: Service
{{ include "billet.metadata" (list . "billet-aggregated-api" .Release.Namespace) }}
spec:
  selector: {{- include "billet.selector" "allocator" | nindent 4 }}
  ports:
    - {name: aggregated, protocol: TCP, port: 443, targetPort: aggregated}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
{{ include "billet.metadata" (list . "v1.allocation.agones.dev") }}
  {{- if include "billet.aggregatedIdentity" . }}
  # The allocator writes caBundle. It is left out here, so that applying this again leaves it alone.
  annotations: {billet.dev/inject-ca: {{ .Release.Namespace }}/billet-aggregated-api}
  {{- end }}
  {{- with .Values.aggregatedAPI.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  group: allocation.agones.dev
  version: v1
  groupPriorityMinimum: 1000
  versionPriority: 15
  service: {name: billet-aggregated-api, namespace: {{ quote .Release.Namespace }}, port: 443}
  {{- with .Values.aggregatedAPI.caBundle }}
  caBundle: {{ trimPrefix "\ufeff" . | b64enc }}
  {{- end }}
  {{- if .Values.aggregatedAPI.insecureSkipTLSVerify }}
  insecureSkipTLSVerify: true
  {{- end }}
---
# The allocator learns here how to recognise the API server's front proxy.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "billet.metadata" (list . "billet-front-proxy" "kube-system") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, name: billet-allocator, namespace: {{ quote .Release.Namespace }}}
{{- end }}
