{{/* Names are fixed, since a cluster holds one release and the manual's commands use them. */}}

{{- define "billet.labels" -}}
app.kubernetes.io/name: billet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* (list $ NAME [NAMESPACE]). Without a namespace, the object is cluster-wide. */}}
{{- define "billet.metadata" -}}
metadata:
  name: {{ index . 1 | quote }}
  {{- if gt (len .) 2 }}
  namespace: {{ index . 2 | quote }}
  {{- end }}
  labels:
    {{- include "billet.labels" (first .) | nindent 4 }}
{{- end }}

{{/* COMPONENT */}}
{{- define "billet.selector" -}}
app.kubernetes.io/name: billet
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* The components that this mode runs, separated by spaces. */}}
{{- define "billet.components" -}}
allocator
{{- if eq .Values.mode "full" }} controller{{ if .Values.ping.replicas }} ping{{ end }}{{ end }}
{{- end }}

{{/* (list $ PROGRAM) */}}
{{- define "billet.image" -}}
{{- $ := first . -}}
{{ trimSuffix "/" $.Values.image.registry }}/{{ last . }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}
{{- end }}

{{/* The identity's Secret, or nothing when the allocator needs none. */}}
{{- define "billet.identity" -}}
{{- if or .Values.tls.secret (ne .Values.tls.mode "none") .Values.aggregatedAPI.enabled -}}
{{ .Values.tls.secret | default "allocator-tls" }}
{{- end -}}
{{- end }}

{{/* (list $ COMPONENT): the shared Pod settings, with the component's own in their place. */}}
{{- define "billet.pod" -}}
{{- $ := first . -}}
{{- $pod := deepCopy $.Values.pod -}}
{{- range $key, $value := (get $.Values (last .)).pod }}{{ $_ := set $pod $key $value }}{{ end -}}
{{ toYaml $pod }}
{{- end }}

{{/* (list $ KIND NAME ACCOUNT [NAMESPACE]) gives a Role or ClusterRole to one of the release's accounts. */}}
{{- define "billet.binding" -}}
{{- $ := first . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if eq (len .) 4 }}Cluster{{ end }}RoleBinding
{{ include "billet.metadata" (concat (list $ (index . 2)) (slice . 4)) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 }}}
subjects:
  - {kind: ServiceAccount, name: {{ index . 3 }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}

{{/* (list $ COMPONENT SERVICE-VALUES PORT-NAME PROTOCOL) */}}
{{- define "billet.service" -}}
{{- $ := first . -}}
{{- $service := index . 2 -}}
apiVersion: v1
kind: Service
{{ include "billet.metadata" (list $ $service.name $.Release.Namespace) }}
  {{- with $service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- omit $service "name" "port" "nodePort" "annotations" | toYaml | nindent 2 }}
  selector: {{- include "billet.selector" (index . 1) | nindent 4 }}
  ports:
    - name: {{ index . 3 }}
      protocol: {{ index . 4 }}
      port: {{ $service.port }}
      targetPort: {{ index . 3 }}
      {{- with $service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
{{- end }}
