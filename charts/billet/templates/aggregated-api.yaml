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
  - {kind: ServiceAccount, name: {{ include "billet.account" (list . "allocator") | quote }}, namespace: {{ quote .Release.Namespace }}}
{{- if include "billet.aggregatedIdentity" . }}
---
# RBAC cannot go by field. Without this, the allocator could send the API server's calls to any Service.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "billet.metadata" (list . "billet-aggregated-api") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [apiregistration.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [apiservices]}
  matchConditions:
    - name: allocator-account
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "billet.account" (list . "allocator") }}'
  validations:
    {{- range $part, $fields := dict
      "metadata" (list "labels" "annotations" "finalizers" "ownerReferences")
      "spec" (list "service" "group" "version" "insecureSkipTLSVerify" "groupPriorityMinimum" "versionPriority") }}
    {{- range $fields }}
    - expression: object.{{ $part }}.?{{ . }} == oldObject.{{ $part }}.?{{ . }}
      reason: Forbidden
      message: the allocator may change only spec.caBundle, not {{ $part }}.{{ . }}
    {{- end }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "billet.metadata" (list . "billet-aggregated-api") }}
spec:
  policyName: billet-aggregated-api
  validationActions: [Deny]
{{- end }}
{{- end }}
