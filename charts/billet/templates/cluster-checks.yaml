{{- /* What only the cluster can say. This renders nothing, and under `helm template` every lookup is empty. */}}
{{- if ne (toString .Values.checkCluster) "false" }}
{{- $namespace := .Release.Namespace }}
{{- $controller := lookup "apps/v1" "Deployment" $namespace "billet-controller" }}

{{- if eq .Values.mode "full" }}
{{- /* A ready controller looks further itself, so its upgrade needs no right to read outside the release. The first release's does not. */}}
{{- $further := true }}
{{- range dig "spec" "template" "spec" "containers" list $controller }}
{{- range .env }}
{{- if and (eq .name "REPORT_UNSERVED") (dig "status" "readyReplicas" 0 $controller) }}{{ $further = false }}{{ end }}
{{- end }}
{{- end }}
{{- $found := list }}
{{- range ternary (list $namespace "agones-system") (list $namespace) $further | uniq }}
{{- if dig "spec" "replicas" 0 (lookup "apps/v1" "Deployment" . "agones-controller") }}
{{- $found = append $found (printf "Its controller would fight Billet's over every server: kubectl scale deployment agones-controller -n %s --replicas 0" .) }}
{{- end }}
{{- end }}
{{- range $kind, $name := dict "MutatingWebhookConfiguration" "agones-mutation-webhook" "ValidatingWebhookConfiguration" "agones-validation-webhook" }}
{{- if and $further (lookup "admissionregistration.k8s.io/v1" $kind "" $name).webhooks }}
{{- $found = append $found (printf "Its webhook would refuse Billet's servers: kubectl delete %s %s" (lower $kind) $name) }}
{{- end }}
{{- end }}
{{- with $found }}
{{- fail (printf "mode: Agones is live in this cluster. Set mode=beside-agones, or follow docs/migrate.md to stop it.\n%s" (join "\n" .)) }}
{{- end }}
{{- end }}

{{- /* The chart 0.1.0 marked nothing to be kept, and Helm would delete what this upgrade leaves out before it could be marked. */}}
{{- range dig "spec" "template" "spec" "containers" list $controller }}
{{- range .args }}
{{- if hasPrefix "--namespaces=" . }}
{{- range trimPrefix "--namespaces=" . | splitList "," }}
{{- if not (and (eq $.Values.mode "full") (has . $.Values.gameNamespaces) (eq (include "billet.sdkAccount" $) "agones-sdk")) }}
{{- $binding := lookup "rbac.authorization.k8s.io/v1" "RoleBinding" . "agones-sdk-access" }}
{{- if and $binding (not (dig "metadata" "annotations" "helm.sh/resource-policy" "" $binding)) (lookup "agones.dev/v1" "GameServer" . "").items }}
{{- fail (printf "this upgrade would take the SDK account from the servers in namespace %s; upgrade once with the same mode, gameNamespaces and account name, and then change them" .) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
