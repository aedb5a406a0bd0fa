{{- define "billet.allocator" -}}
{{- $ports := .Values.allocator.ports -}}
{{- $tls := .Values.tls -}}
{{- $identity := include "billet.identity" . -}}
{{- $rules := .Values.allocator.accessRules -}}
# Calls in flight get up to 30 s more, and replicas' own a few seconds after that.
stopSeconds: {{ add .Values.allocator.shutdownSeconds 45 }}
args:
  - --cluster-name={{ .Values.clusterName }}
  - --namespaces={{ join "," .Values.gameNamespaces }}
  {{- with .Values.gameNamespaceLabels }}
  - --namespace-selector={{ include "billet.namespaceSelector" . }}
  {{- end }}
  - --grpc-port={{ $ports.api }}
  - --http-port={{ $ports.rest | default $ports.api }}
  - --gossip-addr=[$(POD_IP)]:{{ $ports.gossip }}
  - --gossip-join=service/billet-replicas
  - --replica-port={{ $ports.replica }}
  - --readiness-shutdown-duration={{ .Values.allocator.shutdownSeconds }}s
  {{- with .Values.gameServers.leavingNodeTaints }}
  - --leaving-node-taints={{ join "," . }}
  {{- end }}
  {{- if ne (.Values.allocator.unallocatedStatusCode | default 429 | int) 429 }}
  - --http-unallocated-status-code={{ .Values.allocator.unallocatedStatusCode }}
  {{- end }}
  {{- if .Values.allocator.console }}
  - --console-port={{ $ports.console }}
  {{- end }}
  {{- if .Values.aggregatedAPI.enabled }}
  - --aggregated-api-port={{ $ports.aggregated }}
  {{- end }}
  {{- if include "billet.aggregatedIdentity" . }}
  - --aggregated-api-service=billet-aggregated-api
  {{- end }}
  {{- with get (dict "server" "--disable-mtls" "none" "--disable-tls") $tls.mode }}
  - {{ . }}
  {{- end }}
  {{- if $rules }}
  - --access-rules=/etc/billet/access/rules.yaml
  {{- end }}
  {{- if and $identity $tls.mount }}
  - --tls-dir=/etc/billet/tls
  {{- if $tls.clientCASecrets }}
  - --client-ca-dir=/etc/billet/client-ca
  {{- end }}
  {{- else if $identity }}
  - --tls-secret={{ $identity }}
  {{- if not $tls.secret }}
  - --ready-without-identity
  {{- end }}
  {{- range $tls.clientCASecrets }}
  - --client-ca-secret={{ . }}
  {{- end }}
  {{- end }}
env:
  - {name: POD_IP, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}}
  {{- /* A variable, since an older image would refuse the flag. With --reuse-values, the value may be absent. */}}
  {{- if eq (toString .Values.allocator.logAllocations) "false" }}
  - {name: LOG_ALLOCATIONS, value: "false"}
  {{- end }}
ports:
  - {name: api, protocol: TCP, containerPort: {{ $ports.api }}}
  {{- with $ports.rest }}
  - {name: rest, protocol: TCP, containerPort: {{ . }}}
  {{- end }}
  - {name: gossip, protocol: TCP, containerPort: {{ $ports.gossip }}}
  - {name: gossip-udp, protocol: UDP, containerPort: {{ $ports.gossip }}}
  - {name: replica, protocol: TCP, containerPort: {{ $ports.replica }}}
  {{- if .Values.aggregatedAPI.enabled }}
  - {name: aggregated, protocol: TCP, containerPort: {{ $ports.aggregated }}}
  {{- end }}
{{- $volumes := dict }}
{{- if $rules }}
{{- $_ := set $volumes "access" (dict "configMap" (dict "name" "billet-access-rules")) }}
# Replicas would reload the rules, but only a rollout shows Helm that they cannot be used.
annotations: {billet.dev/access-rules: {{ toYaml $rules | sha256sum | quote }}}
{{- end }}
{{- if and $identity $tls.mount }}
{{- $_ := set $volumes "tls" (dict "secret" (dict "secretName" $identity)) }}
{{- range $tls.clientCASecrets }}
{{- if gt (len $tls.clientCASecrets) 1 }}
{{- fail "tls.mount takes one of tls.clientCASecrets, since entries of the same name would hide each other; put the CAs in one Secret" }}
{{- end }}
{{- $_ := set $volumes "client-ca" (dict "secret" (dict "secretName" .)) }}
{{- end }}
{{- end }}
volumes:
  {{- range $name, $source := $volumes }}
  - {{ set $source "name" $name | toJson }}
  {{- end }}
volumeMounts:
  {{- range $name, $_ := $volumes }}
  - {name: {{ $name }}, mountPath: /etc/billet/{{ $name }}, readOnly: true}
  {{- end }}
{{- end -}}

{{- if ne (empty .Values.allocator.ports.rest) (empty .Values.allocator.service.rest) }}
{{- fail "a separate REST port needs both allocator.ports.rest, on the Pod, and allocator.service.rest.port; set both or neither" }}
{{- end }}
{{- with .Values.allocator.service }}
{{- if and .rest (eq (int .port) (int (.rest).port)) }}
{{- fail "allocator.service.port and allocator.service.rest.port are the same; change one" }}
{{- end }}
{{- end }}
{{ include "billet.workload" (list . "allocator") }}
---
{{ include "billet.service" (list . "allocator" .Values.allocator.service "api" "TCP") }}
---
# Replicas find each other in this Service's EndpointSlices, before they are ready.
apiVersion: v1
kind: Service
{{ include "billet.metadata" (list . "billet-replicas" .Release.Namespace) }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "billet.selector" "allocator" | nindent 4 }}
  ports:
    - {name: gossip, protocol: TCP, port: {{ .Values.allocator.ports.gossip }}, targetPort: gossip}
{{- with .Values.allocator.accessRules }}
---
apiVersion: v1
kind: ConfigMap
{{ include "billet.metadata" (list $ "billet-access-rules" $.Release.Namespace) }}
data:
  rules.yaml: | {{- dict "rules" . | toYaml | nindent 4 }}
{{- end }}
