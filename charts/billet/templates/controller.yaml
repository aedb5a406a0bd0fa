{{- define "billet.controller" -}}
{{- $games := .Values.gameServers -}}
{{- /* A variable, since an older image would refuse the flag. cluster-checks.yaml knows the first release by its absence. */ -}}
env:
  - {name: REPORT_UNSERVED, value: "true"}
args:
  - --namespaces={{ join "," .Values.gameNamespaces }}
  {{- with .Values.gameNamespaceLabels }}
  - --namespace-selector={{ include "billet.namespaceSelector" . }}
  - {{ print "--namespace-objects=" (include "billet.labelledObjects" $) | quote }}
  {{- end }}
  - --min-port={{ $games.minPort }}
  - --max-port={{ $games.maxPort }}
  {{- range $name, $range := $games.additionalPortRanges }}
  - --additional-port-ranges={{ $name }}={{ join "-" $range }}
  {{- end }}
  {{- with $games.leavingNodeTaints }}
  - --leaving-node-taints={{ join "," . }}
  {{- end }}
  {{- if eq ($games.cloudProduct | default "generic") "gke-autopilot" }}
  - --cloud-product=gke-autopilot
  {{- end }}
  {{- with $games.addressTypes }}
  - --address-types={{ join "," . }}
  {{- end }}
  {{- if ne (include "billet.sdkAccount" .) "agones-sdk" }}
  - --sdk-service-account={{ $games.accountName }}
  {{- end }}
  - --sidecar-image={{ include "billet.image" (list . "billet-sidecar") }}
  - --sidecar-pull-policy={{ .Values.image.pullPolicy }}
  {{- with .Values.image.pullSecrets }}
  - --sidecar-pull-secrets={{ join "," . }}
  {{- end }}
  {{- range $kind := list "request" "limit" }}
  {{- range $resource := list "cpu" "memory" }}
  - --sidecar-{{ $resource }}-{{ $kind }}={{ dig (print $kind "s") $resource 0 $games.sidecarResources }}
  {{- end }}
  {{- end }}
{{- end -}}

{{- if eq .Values.mode "full" }}
{{ include "billet.workload" (list . "controller") }}
---
# A namespace that is being deleted loses its bindings first, and its servers must still be let go.
# So watching and cleaning up are cluster-wide, and only creating is kept to the game namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "billet.metadata" (list . "billet-controller") }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
  - {apiGroups: [agones.dev], resources: [gameservers], verbs: [get, list, watch, update, delete]}
  - {apiGroups: [agones.dev], resources: [gameserversets, fleets], verbs: [get, list, watch]}
  - {apiGroups: [autoscaling.agones.dev], resources: [fleetautoscalers], verbs: [get, list, watch]}
  - {apiGroups: [billet.dev], resources: [fleetrollouts], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get], resourceNames: [agones-controller-lock]}
  # To say that a Fleet's namespace is not served.
  - {apiGroups: [agones.dev], resources: [fleets/status], verbs: [update]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get], resourceNames: [agones-controller]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [get]
    resourceNames: [agones-mutation-webhook, agones-validation-webhook]
---
{{ include "billet.binding" (list . "ClusterRole" "billet-controller" "billet-controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "billet.metadata" (list . "billet-controller-games") }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  - {apiGroups: [agones.dev], resources: [gameservers], verbs: [create, patch]}
  - {apiGroups: [agones.dev], resources: [gameserversets], verbs: [create, patch, delete]}
  - {apiGroups: [agones.dev], resources: [fleets, fleets/status, gameserversets/status], verbs: [patch]}
  - {apiGroups: [autoscaling.agones.dev], resources: [fleetautoscalers/status], verbs: [update]}
  - {apiGroups: [billet.dev], resources: [fleetrollouts/status], verbs: [update]}
  # Some clusters, OpenShift among them, ask this of whoever sets an owner reference.
  - {apiGroups: [agones.dev], resources: [gameservers/finalizers, gameserversets/finalizers, fleets/finalizers], verbs: [update]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
{{- range .Values.gameNamespaces }}
---
{{ include "billet.binding" (list $ "ClusterRole" "billet-controller-games" "billet-controller" .) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "billet.metadata" (list . "billet-controller" .Release.Namespace) }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update], resourceNames: [billet-controller]}
---
{{ include "billet.binding" (list . "Role" "billet-controller" "billet-controller" .Release.Namespace) }}
{{- end }}
