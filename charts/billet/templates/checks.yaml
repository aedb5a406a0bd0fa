{{- /* What the schema cannot say. This renders nothing. */}}
{{- if not .Values.clusterName }}
{{- fail "clusterName is required: name this cluster as policies do, such as with --set clusterName=eu" }}
{{- end }}

{{- $games := .Values.gameServers }}
{{- if hasKey $games.additionalPortRanges "default" }}
{{- fail "gameServers.additionalPortRanges.default: that range is set by gameServers.minPort and maxPort" }}
{{- end }}
{{- $ranges := merge (dict "default" (list $games.minPort $games.maxPort)) $games.additionalPortRanges }}
{{- range $name, $range := $ranges }}
{{- if gt (int (first $range)) (int (last $range)) }}
{{- fail (printf "gameServers: the port range %q runs from %v down to %v; put the lower port first" $name (first $range) (last $range)) }}
{{- end }}
{{- end }}

{{- $taken := dict }}
{{- range $component := include "billet.components" . | splitList " " }}
{{- $onHost := (include "billet.pod" (list $ $component) | fromYaml).hostNetwork }}
{{- range $name, $port := (get $.Values $component).ports }}
{{- $value := printf "%s.ports.%s" $component $name }}
{{- $place := printf "%s:%d" (ternary $component "host" (not $onHost)) (int $port) }}
{{- with get $taken $place }}
{{- fail (printf "%s and %s are both %v on one network; change one" . $value $port) }}
{{- end }}
{{- $_ := set $taken $place $value }}
{{- range $rangeName, $range := $ranges }}
{{- if and $onHost (ne $.Values.mode "entry-point") (ge (int $port) (int (first $range))) (le (int $port) (int (last $range))) }}
{{- fail (printf "%s is %v on the host's network, inside the game servers' port range %q; move one" $value $port $rangeName) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- if and (ne .Values.tls.mode "mutual") .Values.tls.clientCASecrets }}
{{- fail "tls.clientCASecrets would be ignored and anyone could call; set tls.mode=mutual, or remove them" }}
{{- end }}

{{- if and .Values.gameNamespaceLabels (eq .Values.mode "entry-point") }}
{{- fail "gameNamespaceLabels needs the controller, which this mode lacks; list the namespaces in gameNamespaces" }}
{{- end }}

{{- with .Values.aggregatedAPI }}
{{- if and .enabled (eq $.Values.mode "beside-agones") }}
{{- fail "aggregatedAPI.enabled: Agones serves GameServerAllocation in this mode; turn it on with mode=full" }}
{{- end }}
{{- if and .enabled .insecureSkipTLSVerify (or .caBundle .annotations) }}
{{- fail "aggregatedAPI.insecureSkipTLSVerify cannot go with caBundle or annotations; clear all three, and the API gets a certificate of its own" }}
{{- end }}
{{- if contains "PRIVATE KEY" .caBundle }}
{{- fail "aggregatedAPI.caBundle holds a private key, which the whole cluster could read; give only ca.crt" }}
{{- end }}
{{- end }}
