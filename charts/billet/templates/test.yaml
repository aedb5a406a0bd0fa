{{- /* `helm test` runs `billet doctor`. Its account can only read, and exists only while it runs. */}}
{{- $namespace := .Release.Namespace }}
{{- $hook := "\n  annotations: {helm.sh/hook: test, helm.sh/hook-delete-policy: 'before-hook-creation,hook-succeeded,hook-failed'}" }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" "billet-test" "namespace" $namespace) | toJson }}
apiVersion: v1
kind: ServiceAccount
{{ include "billet.metadata" (list . "billet-test" $namespace) }}{{ $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "billet.metadata" (list . "billet-test") }}{{ $hook }}
rules:
  - {apiGroups: [""], resources: [namespaces, pods, services, serviceaccounts], verbs: [get, list]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [agones.dev, autoscaling.agones.dev, multicluster.agones.dev], resources: ["*"], verbs: [get, list]}
  - {apiGroups: [apiextensions.k8s.io, admissionregistration.k8s.io, apiregistration.k8s.io], resources: ["*"], verbs: [get, list]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "billet.metadata" (list . "billet-test") }}{{ $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: billet-test}
subjects: {{ $subjects }}
{{- with include "billet.identity" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "billet.metadata" (list $ "billet-test" $namespace) }}{{ $hook }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: [{{ quote . }}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "billet.metadata" (list $ "billet-test" $namespace) }}{{ $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: billet-test}
subjects: {{ $subjects }}
{{- end }}
---
{{- $pod := include "billet.pod" (list . "allocator") | fromYaml }}
apiVersion: v1
kind: Pod
{{ include "billet.metadata" (list . "billet-test" $namespace) }}
  # The Pod stays, for its log.
  annotations: {helm.sh/hook: test, helm.sh/hook-weight: "1", helm.sh/hook-delete-policy: before-hook-creation}
spec:
  serviceAccountName: billet-test
  restartPolicy: Never
  {{- include "billet.placement" (list . $pod) | nindent 2 }}
  containers:
    - name: doctor
      {{- include "billet.container" . | nindent 6 }}
      args: [doctor, --system-namespace={{ $namespace }}]
      resources:
        requests: {cpu: 10m, memory: 64Mi}
