{{- define "billet.ping" -}}
{{- $ports := .Values.ping.ports -}}
args:
  - --http-port={{ $ports.http }}
  - --udp-port={{ $ports.udp }}
ports:
  - {name: http, protocol: TCP, containerPort: {{ $ports.http }}}
  - {name: udp, protocol: UDP, containerPort: {{ $ports.udp }}}
{{- end -}}

{{- if include "billet.components" . | contains "ping" }}
{{- if or .Values.ping.httpService.rest .Values.ping.udpService.rest }}
{{- fail "ping's Services have no REST port; move `rest` to allocator.service" }}
{{- end }}
{{ include "billet.workload" (list . "ping") }}
---
{{ include "billet.service" (list . "ping" .Values.ping.httpService "http" "TCP") }}
---
{{ include "billet.service" (list . "ping" .Values.ping.udpService "udp" "UDP") }}
{{- end }}
