{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: billet
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict .Values.prometheusRule.labels (include "billet.labels" . | fromYaml) | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: billet-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict .Values.grafanaDashboard.labels (include "billet.labels" . | fromYaml) | toYaml | nindent 4 }}
data:
  billet.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
