{{- if .Values.networkPolicy.enabled }}
{{- range $component := include "billet.components" . | splitList " " }}
{{- $ports := (get $.Values $component).ports }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "billet.metadata" (list $ (print "billet-" $component) $.Release.Namespace) }}
spec:
  podSelector:
    matchLabels: {{- include "billet.selector" $component | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{protocol: TCP, port: {{ $ports.health }}}]
      {{- with $.Values.networkPolicy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if eq $component "ping" }}
    - ports: [{protocol: TCP, port: {{ $ports.http }}}, {protocol: UDP, port: {{ $ports.udp }}}]
    {{- else if eq $component "allocator" }}
    - ports:
        - {protocol: TCP, port: {{ $ports.api }}}
        {{- with $ports.rest }}
        - {protocol: TCP, port: {{ . }}}
        {{- end }}
        {{- if $.Values.aggregatedAPI.enabled }}
        - {protocol: TCP, port: {{ $ports.aggregated }}}
        {{- end }}
    - ports:
        - {protocol: TCP, port: {{ $ports.gossip }}}
        - {protocol: UDP, port: {{ $ports.gossip }}}
        - {protocol: TCP, port: {{ $ports.replica }}}
      from:
        - podSelector:
            matchLabels: {{- include "billet.selector" $component | nindent 14 }}
    {{- end }}
{{- end }}
{{- end }}
