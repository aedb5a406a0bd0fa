{{- range $kind, $name := dict "GameServer" "gameservers.agones.dev" "GameServerAllocationPolicy" "gameserverallocationpolicies.multicluster.agones.dev" }}
{{- $parts := splitn "." 2 $name }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: {{ $name }}}
spec:
  group: {{ $parts._1 }}
  names: {kind: {{ $kind }}, plural: {{ $parts._0 }}}
  scope: Namespaced
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
{{- end }}
{{- /* The Service that these name does not exist, so each refuses what it matches. A test marks what Agones would have admitted. */}}
{{- range list (list "Mutating" "agones-mutation-webhook") (list "Validating" "agones-validation-webhook") (list "Mutating" "zzz-agones-mutation-webhook") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ first . }}WebhookConfiguration
metadata: {name: {{ last . }}}
webhooks:
  - name: hooks.agones.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig: {service: {namespace: {{ $.Release.Namespace }}, name: agones-controller-service}}
    {{- if hasPrefix "zzz" (last .) }}
    objectSelector: {matchLabels: {agones.dev/port: autopilot-passthrough}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
    {{- else }}
    objectSelector: {matchExpressions: [{key: admitted, operator: DoesNotExist}]}
    rules: [{apiGroups: [agones.dev], apiVersions: [v1], operations: [CREATE], resources: [gameservers]}]
    {{- end }}
{{- end }}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.allocation.agones.dev}
spec: {group: allocation.agones.dev, version: v1, groupPriorityMinimum: 1000, versionPriority: 15}
