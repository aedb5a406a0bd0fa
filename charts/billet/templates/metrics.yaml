apiVersion: v1
kind: Service
{{ include "billet.metadata" (list . "billet-metrics" .Release.Namespace) }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: billet
  ports:
    - {name: metrics, protocol: TCP, port: 8080, targetPort: health}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: billet
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict .Values.serviceMonitor.labels (include "billet.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "billet.selector" "metrics" | nindent 6 }}
  podTargetLabels: [app.kubernetes.io/component]
  endpoints:
    # A metric's own "namespace" is the game's, and must not give way to the Pod's.
    - {port: metrics, interval: {{ .Values.serviceMonitor.interval }}, honorLabels: true}
{{- end }}
