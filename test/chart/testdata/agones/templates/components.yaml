{{- $replicas := int .Values.agones.controller.replicas }}
{{- range list "controller" "extensions" "allocator" "ping" }}
{{- $labels := dict (ternary "multicluster.agones.dev/role" "agones.dev/role" (eq . "allocator")) . | toJson }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: agones-{{ . }}}
spec:
  replicas: {{ ternary $replicas 2 (eq . "controller") }}
  selector: {matchLabels: {{ $labels }}}
  template:
    metadata: {labels: {{ $labels }}}
    spec: {priorityClassName: agones-system, containers: [{name: main, image: localhost/none}]}
{{- if has . (list "controller" "extensions") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: agones-{{ . }}-pdb}
spec: {minAvailable: 1, selector: {matchLabels: {{ $labels }}}}
{{- end }}
{{- end }}
{{- if gt $replicas 1 }}
---
# The controller takes this only with more than one replica.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: agones-controller-lock}
spec: {holderIdentity: agones-controller-0, leaseDurationSeconds: 15}
{{- end }}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: agones-system}, value: 1000000}
---
apiVersion: v1
kind: Service
metadata: {name: agones-allocator}
spec:
  selector: {multicluster.agones.dev/role: allocator}
  {{- with .Values.agones.allocator.service }}
  ports:
    - {name: grpc, port: {{ .grpc.port }}, targetPort: {{ .grpc.targetPort }}}
    {{- if ne (int .grpc.port) (int .http.port) }}
    - {name: http, port: {{ .http.port }}, targetPort: {{ .http.targetPort }}}
    {{- end }}
  {{- end }}
{{- range list "http" "udp" }}
---
apiVersion: v1
kind: Service
metadata: {name: agones-ping-{{ . }}-service}
spec: {selector: {agones.dev/role: ping}, ports: [{port: 80, targetPort: 8080}]}
{{- end }}
{{- range list "allocator-tls" "agones-cert" }}
---
{apiVersion: v1, kind: Secret, metadata: {name: {{ . }}}}
{{- end }}
