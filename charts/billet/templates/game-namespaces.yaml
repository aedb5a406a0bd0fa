{{- /* These keep Agones's names, which users' manifests and running Pods refer to. They outlive the release, as servers do. */}}
{{- if eq .Values.mode "full" }}
# An admission policy confines each sidecar to its own GameServer.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "billet.metadata" (list . "agones-sdk") }}
  annotations: {{ include "billet.keep" $ }}
rules:
  - {apiGroups: [agones.dev], resources: [gameservers], verbs: [get, list, watch, patch]}
{{- range .Values.gameNamespaces }}
{{ include "billet.gameObjects" (list $ .) }}
{{- end }}
{{- end }}

{{- /* (list $ NAMESPACE): what the servers of one namespace need. */}}
{{- define "billet.gameObjects" }}
{{- $ := first . }}
{{- range rest . }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "billet.metadata" (list $ (include "billet.sdkAccount" $) .) }}
  annotations: {{- merge (include "billet.keep" $ | fromJson) (include "billet.sdkAnnotations" (list $ .) | fromYaml) | toYaml | nindent 4 }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "billet.metadata" (list $ (include "billet.sdkBinding" $) .) }}
  annotations: {{ include "billet.keep" $ }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: agones-sdk}
subjects:
  - {kind: ServiceAccount, name: {{ include "billet.sdkAccount" $ | quote }}, namespace: {{ quote . }}}
---
# Draining a node must not end a match.
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "billet.metadata" (list $ "agones-gameserver-safe-to-evict-false" .) }}
  annotations: {{ include "billet.keep" $ }}
spec:
  maxUnavailable: 0%
  selector:
    matchLabels: {agones.dev/safe-to-evict: "false"}
{{- end }}
{{- end }}
