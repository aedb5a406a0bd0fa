{{- $sdk := include "billet.sdkAccount" . }}
{{- /* The policy knows a sidecar by its account's name in any namespace, so nothing else may have that name. */}}
{{- $taken := dict "default" "every namespace's own account" "agones-sdk" "the sidecars" "billet-test" "helm test" }}
{{- $names := dict "gameServers.accountName" $sdk }}
{{- if eq $sdk "agones-sdk" }}{{ $names = dict }}{{ end }}
{{- range list "allocator" "controller" "ping" }}
{{- $_ := set $names (print . ".serviceAccount.name") (include "billet.account" (list $ .)) }}
{{- end }}
{{- range $value, $name := $names }}
{{- with get $taken $name }}
{{- fail (printf "%s: the name %q is taken by %s; give each account a name of its own" $value $name .) }}
{{- end }}
{{- $_ := set $taken $name $value }}
{{- end }}

{{- /* A renamed SDK account gets a copy of the sidecars' admission policy. The original stays, for Pods that still run as agones-sdk. */}}
{{- if and (eq .Values.mode "full") (ne $sdk "agones-sdk") }}
{{- range .Files.Get "files/crds.yaml" | splitList "\n---\n" }}
{{- if contains "\n  name: billet-sidecars\n" . }}
---
{{- $copy := replace ":agones-sdk'" (printf ":%s'" $sdk) . | replace ": billet-sidecars\n" (printf ": billet-sidecars-%s\n" $sdk) | fromYaml }}
{{- $_ := set $copy.metadata "annotations" (include "billet.keep" $ | fromJson) }}
{{ toYaml $copy }}
{{- end }}
{{- end }}
{{- end }}
