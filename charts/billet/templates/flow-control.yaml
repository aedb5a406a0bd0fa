{{- /* Without these, the allocator shares the level workload-low with every sidecar, and with most other service accounts. */}}
{{- if (.Values.flowControl).enabled }}
{{- $sidecars := list }}
{{- range .Values.gameNamespaces }}
{{- $sidecars = append $sidecars (dict "name" (include "billet.sdkAccount" $) "namespace" .) }}
{{- end }}
{{- /* Lent seats take seconds to come back, so the allocator lends none. Either may borrow. */}}
{{- $levels := list (dict "name" "billet-allocator" "shares" .Values.flowControl.allocatorShares "lendable" 0
  "accounts" (list (dict "name" (include "billet.account" (list . "allocator")) "namespace" .Release.Namespace))) }}
{{- if ne .Values.mode "entry-point" }}
{{- $levels = append $levels (dict "name" "billet-sidecars" "shares" .Values.flowControl.sidecarShares "lendable" 50 "accounts" $sidecars) }}
{{- end }}
{{- range $levels }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
{{ include "billet.metadata" (list $ .name) }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ int .shares }}
    lendablePercent: {{ .lendable }}
    limitResponse:
      type: Queue
      queuing: {queues: 64, handSize: 6, queueLengthLimit: 50}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "billet.metadata" (list $ .name) }}
spec:
  priorityLevelConfiguration: {name: {{ .name }}}
  # Ahead of Kubernetes's own schemas for service accounts, which start at 900.
  matchingPrecedence: 850
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        {{- range .accounts }}
        - {kind: ServiceAccount, serviceAccount: {{ toJson . }}}
        {{- end }}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
{{- end }}
{{- end }}
