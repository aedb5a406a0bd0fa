{{- /* What the controller applies in a labelled namespace, as JSON: the same objects that the chart puts in a listed one. */}}
{{- define "billet.labelledObjects" -}}
{{- $documents := include "billet.gameObjects" (list . "") | splitList "\n---\n" }}
{{- range list "billet-controller" "billet-allocator" }}
{{- $documents = append $documents (include "billet.binding" (list $ "ClusterRole" (print . "-games") . "")) }}
{{- end }}
{{- $objects := list }}
{{- range $documents }}
{{- with fromYaml . }}
{{- with .Error }}{{ fail . }}{{ end }}
{{- $objects = append $objects . }}
{{- end }}
{{- end }}
{{- toJson $objects }}
{{- end }}

{{- if and .Values.gameNamespaceLabels (eq .Values.mode "full") }}
{{- $names := dict }}
{{- $roles := list }}
{{- range include "billet.labelledObjects" . | fromJsonArray }}
{{- $_ := set $names .kind (append (get $names .kind | default list) .metadata.name) }}
{{- with .roleRef }}{{ $roles = append $roles .name }}{{ end }}
{{- end }}
{{- $binding := include "billet.binding" (list . "ClusterRole" "billet-controller-namespaces" "billet-controller") }}
{{- $account := first (fromYaml $binding).subjects }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "billet.metadata" (list . "billet-controller-namespaces") }}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [list]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [create, patch], resourceNames: {{ toJson $names.ServiceAccount }}}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [create, patch], resourceNames: {{ toJson $names.PodDisruptionBudget }}}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [create, patch], resourceNames: {{ toJson $names.RoleBinding }}}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [list, delete], resourceNames: [billet-controller-games, billet-allocator-games]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [bind], resourceNames: {{ toJson $roles }}}
---
{{ $binding }}
---
# RBAC cannot go by a namespace's labels. Without this, the controller could let itself make Pods anywhere.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "billet.metadata" (list . "billet-labelled-namespaces") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["", policy, rbac.authorization.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [serviceaccounts, poddisruptionbudgets, rolebindings]
  matchConditions:
    - name: controller-account
      expression: request.userInfo.username == 'system:serviceaccount:{{ $account.namespace }}:{{ $account.name }}'
  validations:
    {{- range $key, $value := .Values.gameNamespaceLabels }}
    - expression: has(namespaceObject.metadata.labels) && namespaceObject.metadata.labels[?'{{ $key }}'] == optional.of('{{ $value }}')
      reason: Forbidden
      message: the controller may set up only namespaces labelled {{ $key }}={{ $value }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "billet.metadata" (list . "billet-labelled-namespaces") }}
spec:
  policyName: billet-labelled-namespaces
  validationActions: [Deny]
{{- end }}
