{{- $sdk := .Values.agones.serviceaccount.sdk }}
{{- /* The default client certificate has no name and no organisational unit. */}}
{{- $client := genSelfSignedCert "" nil nil 1 }}
{apiVersion: v1, kind: Secret, metadata: {name: allocator-client-ca}, data: {client-ca.crt: {{ b64enc $client.Cert }}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $sdk.name }}}
rules: [{apiGroups: [agones.dev], resources: [gameservers], verbs: [list, watch, patch]}]
{{- range .Values.gameservers.namespaces }}
---
apiVersion: v1
kind: Secret
metadata: {name: allocator-client.default, namespace: {{ . }}}
data: {tls.crt: {{ b64enc $client.Cert }}, tls.key: {{ b64enc $client.Key }}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $sdk.name }}, namespace: {{ . }}, annotations: {{ get $sdk.annotations . | default dict | toJson }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $sdk.name }}-access, namespace: {{ . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $sdk.name }}}
subjects: [{kind: User, apiGroup: rbac.authorization.k8s.io, name: "system:serviceaccount:{{ . }}:{{ $sdk.name }}"}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: agones-gameserver-safe-to-evict-false, namespace: {{ . }}}
spec: {maxUnavailable: 0%, selector: {matchLabels: {agones.dev/safe-to-evict: "false"}}}
{{- end }}
