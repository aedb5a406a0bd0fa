apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gameservers.agones.dev}
spec:
  group: agones.dev
  names: {kind: GameServer, plural: gameservers}
  scope: Namespaced
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
{{- range list "controller" "extensions" "allocator" "ping" }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: agones-{{ . }}}
spec:
  selector: {matchLabels: {role: {{ . }}}}
  template:
    metadata: {labels: {role: {{ . }}}}
    spec: {containers: [{name: main, image: localhost/none}]}
{{- end }}
{{- range list "allocator" "ping-http-service" "ping-udp-service" }}
---
apiVersion: v1
kind: Service
metadata: {name: agones-{{ . }}}
spec: {selector: {role: {{ . }}}, ports: [{port: 443, targetPort: 8443}]}
{{- end }}
---
{apiVersion: v1, kind: Secret, metadata: {name: allocator-tls}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: agones-mutation-webhook}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: agones-validation-webhook}}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.allocation.agones.dev}
spec: {group: allocation.agones.dev, version: v1, groupPriorityMinimum: 1000, versionPriority: 15}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: agones-sdk, namespace: default}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: agones-sdk}
rules: [{apiGroups: [agones.dev], resources: [gameservers], verbs: [list, watch, patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: agones-sdk-access, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: agones-sdk}
subjects: [{kind: User, apiGroup: rbac.authorization.k8s.io, name: "system:serviceaccount:default:agones-sdk"}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: agones-gameserver-safe-to-evict-false, namespace: default}
spec: {maxUnavailable: 0%, selector: {matchLabels: {agones.dev/safe-to-evict: "false"}}}
