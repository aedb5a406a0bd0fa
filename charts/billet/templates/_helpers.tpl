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

{{/* LABELS, as a flag's selector. */}}
{{- define "billet.namespaceSelector" -}}
{{- $terms := list }}
{{- range $key, $value := . }}{{ $terms = append $terms (print $key "=" $value) }}{{ end }}
{{- join "," $terms }}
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

{{/* Not empty when the aggregated API has an identity of its own: it is on, and no value says how to trust the allocator's. */}}
{{- define "billet.aggregatedIdentity" -}}
{{- with .Values.aggregatedAPI }}{{ if and .enabled (not (or .caBundle .annotations .insecureSkipTLSVerify)) }}own{{ end }}{{ end -}}
{{- end }}

{{/* The identity's Secret, or nothing when the allocator needs none. */}}
{{- define "billet.identity" -}}
{{- if or .Values.tls.secret (ne .Values.tls.mode "none") (and .Values.aggregatedAPI.enabled (not (include "billet.aggregatedIdentity" .))) -}}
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

{{/* (list $ COMPONENT): its service account's name. With --reuse-values, the value may be absent. */}}
{{- define "billet.account" -}}
{{ ((get (first .).Values (last .)).serviceAccount).name | default (print "billet-" (last .)) }}
{{- end }}

{{- define "billet.sdkAccount" -}}
{{ .Values.gameServers.accountName | default "agones-sdk" }}
{{- end }}

{{/* (list $ NAMESPACE): the annotations that the values give that namespace's SDK account. */}}
{{- define "billet.sdkAnnotations" -}}
{{- $games := (first .).Values.gameServers -}}
{{- $own := get ($games.accountAnnotationsByNamespace | default dict) (last .) | default dict -}}
{{ mergeOverwrite dict ($games.accountAnnotations | default dict) $own | toYaml }}
{{- end }}

{{/* A renamed account has a binding of its own: a binding's role cannot change, and running Pods still need the old one. */}}
{{- define "billet.sdkBinding" -}}
{{- $account := include "billet.sdkAccount" . -}}
{{ eq $account "agones-sdk" | ternary "agones-sdk-access" (print "billet-sdk-" $account) }}
{{- end }}

{{/* (list $ KIND NAME billet-COMPONENT [NAMESPACE]) gives a Role or ClusterRole to a component's account. */}}
{{- define "billet.binding" -}}
{{- $ := first . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if eq (len .) 4 }}Cluster{{ end }}RoleBinding
{{ include "billet.metadata" (concat (list $ (index . 2)) (slice . 4)) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "billet.account" (list $ (index . 3 | trimPrefix "billet-")) | quote }}, namespace: {{ $.Release.Namespace | quote }}}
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
  {{- omit $service "name" "port" "nodePort" "appProtocol" "rest" "annotations" | toYaml | nindent 2 }}
  selector: {{- include "billet.selector" (index . 1) | nindent 4 }}
  ports:
    - name: {{ index . 3 }}
      protocol: {{ index . 4 }}
      port: {{ $service.port }}
      targetPort: {{ index . 3 }}
      {{- with $service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
      {{- with $service.appProtocol }}
      appProtocol: {{ quote . }}
      {{- end }}
    {{- with $service.rest }}
    - {{ merge (dict "name" "rest" "protocol" "TCP" "targetPort" "rest") . | toJson }}
    {{- end }}
{{- end }}

{{/*
Annotations for what running servers need. Helm reads them from the live object in an upgrade or a rollback,
and from the stored manifest in an uninstall.
*/}}
{{- define "billet.keep" -}}
{"helm.sh/resource-policy": "keep", "argocd.argoproj.io/sync-options": "Delete=false,Prune=false"}
{{- end }}
