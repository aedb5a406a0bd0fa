{{/* The part of a Pod's spec that every Pod of the chart shares. (list $ POD-SETTINGS) */}}
{{- define "billet.placement" -}}
{{- $ := first . -}}
{{- $pod := last . -}}
# Billet reads its flags from the environment too, where a Service named "http" would set HTTP_PORT.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- if $pod.hostNetwork }}
hostNetwork: true
{{- end }}
dnsPolicy: {{ $pod.dnsPolicy | default (ternary "ClusterFirstWithHostNet" "ClusterFirst" (not (not $pod.hostNetwork))) }}
{{- range $key := list "priorityClassName" "nodeSelector" "tolerations" }}
{{- with get $pod $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "billet.container" -}}
image: {{ include "billet.image" (list . "billet") | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/*
One component's account, Deployment and disruption budget. (list $ COMPONENT), where the template
"billet.COMPONENT" gives its args and ports, and perhaps env, volumes, volumeMounts, annotations and stopSeconds.
*/}}
{{- define "billet.workload" -}}
{{- $ := first . -}}
{{- $component := last . -}}
{{- $name := print "billet-" $component -}}
{{- $values := get $.Values $component -}}
{{- $pod := include "billet.pod" . | fromYaml -}}
{{- $own := include (print "billet." $component) $ | fromYaml -}}
{{- with $own.Error }}{{ fail . }}{{ end -}}
apiVersion: v1
kind: ServiceAccount
{{ include "billet.metadata" (list $ (include "billet.account" .) $.Release.Namespace) }}
  {{- with ($values.serviceAccount).annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: {{ ne $component "ping" }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "billet.metadata" (list $ $name $.Release.Namespace) }}
    app.kubernetes.io/component: {{ $component }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels: {{- include "billet.selector" $component | nindent 6 }}
  strategy:
    type: RollingUpdate
    {{- if $pod.hostNetwork }}
    # A new Pod needs an old one's ports, and there may be no spare node.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  template:
    metadata:
      labels: {{- merge (include "billet.selector" $component | fromYaml) (include "billet.labels" $ | fromYaml) ($pod.labels | default dict) | toYaml | nindent 8 }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString (int $values.ports.health)) "prometheus.io/path" "/metrics" }}
      {{- with merge dict ($own.annotations | default dict) ($pod.annotations | default dict) (ternary dict $scrape $.Values.serviceMonitor.enabled) }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "billet.account" . | quote }}
      terminationGracePeriodSeconds: {{ $own.stopSeconds | default 30 }}
      {{- include "billet.placement" (list $ $pod) | nindent 6 }}
      affinity:
        {{- with $pod.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 1
              preference:
                matchExpressions: [{key: agones.dev/agones-system, operator: Exists}]
        {{- end }}
      topologySpreadConstraints:
        {{- with $pod.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "billet.selector" $component | nindent 14 }}
        {{- end }}
        {{- end }}
      containers:
        - name: {{ $component }}
          {{- include "billet.container" $ | nindent 10 }}
          args:
            - {{ $component }}
            - --log-level={{ $.Values.logLevel }}
            - --health-port={{ $values.ports.health }}
            {{- concat $own.args $values.extraArgs | toYaml | nindent 12 }}
          {{- with concat ($own.env | default list) ($pod.env | default list) }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: health, protocol: TCP, containerPort: {{ $values.ports.health }}}
            {{- with $own.ports }}{{ toYaml . | nindent 12 }}{{ end }}
          readinessProbe:
            httpGet: {path: /ready, port: health}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /live, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml $values.resources | nindent 12 }}
          {{- with $own.volumeMounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $own.volumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "billet.metadata" (list $ $name $.Release.Namespace) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "billet.selector" $component | nindent 6 }}
{{- end }}
