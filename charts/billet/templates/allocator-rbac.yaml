# Reads are cluster-wide, so that deleting one game namespace, and its bindings with it, stops no other.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "billet.metadata" (list . "billet-allocator") }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [agones.dev], resources: [gameservers], verbs: [get, list, watch]}
  - {apiGroups: [agones.dev], resources: [fleets], verbs: [list, watch]}
  - {apiGroups: [autoscaling.agones.dev], resources: [fleetautoscalers], verbs: [list, watch]}
  - {apiGroups: [billet.dev], resources: [fleetrollouts], verbs: [list, watch]}
  - {apiGroups: [multicluster.agones.dev], resources: [gameserverallocationpolicies], verbs: [list, watch]}
  {{- if .Values.gameNamespaceLabels }}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  {{- end }}
  {{- if include "billet.aggregatedIdentity" . }}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get, patch], resourceNames: [v1.allocation.agones.dev]}
  {{- end }}
---
{{ include "billet.binding" (list . "ClusterRole" "billet-allocator" "billet-allocator") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "billet.metadata" (list . "billet-allocator-games") }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
  - {apiGroups: [multicluster.agones.dev], resources: [gameserverallocationpolicies/status], verbs: [patch]}
  {{- if ne .Values.mode "entry-point" }}
  - {apiGroups: [agones.dev], resources: [gameservers], verbs: [patch]}
  - {apiGroups: [autoscaling.agones.dev], resources: [fleetautoscalers/status], verbs: [patch]}
  - {apiGroups: [billet.dev], resources: [fleetrollouts/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- end }}
{{- range .Values.gameNamespaces }}
---
{{ include "billet.binding" (list $ "ClusterRole" "billet-allocator-games" "billet-allocator" .) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "billet.metadata" (list . "billet-allocator" .Release.Namespace) }}
rules:
  {{- $identity := include "billet.identity" . }}
  {{- if and $identity (not .Values.tls.mount) }}
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch], resourceNames: {{ prepend .Values.tls.clientCASecrets $identity | toJson }}}
  {{- end }}
  # The first replica makes the gossip key, so rendering needs nothing random. RBAC cannot limit create to a name.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: [billet-gossip, billet-aggregated-api]}
  # Servers that are still to be taken back.
  - {apiGroups: [""], resources: [configmaps], verbs: [create, list, watch, delete]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
---
{{ include "billet.binding" (list . "Role" "billet-allocator" "billet-allocator" .Release.Namespace) }}
