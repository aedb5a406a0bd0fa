{{- /* These are templates, not crds/, so that they upgrade with the chart. `make generate` writes the file. */}}
{{- if ne .Values.mode "beside-agones" }}
{{- range .Files.Get "files/crds.yaml" | splitList "\n---\n" }}
{{- with $object := fromYaml . }}
{{- with .Error }}{{ fail . }}{{ end }}
{{- if eq $object.kind "CustomResourceDefinition" }}
{{- /* Deleting a CRD deletes every server of the cluster. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false,ServerSideApply=true" }}
{{- $_ := set $object.metadata "annotations" (merge $keep ($object.metadata.annotations | default dict)) }}
{{- else if eq $object.metadata.name "billet-sidecars" }}
{{- /* The sidecars keep their account, so what confines it stays too. */}}
{{- $_ := set $object.metadata "annotations" (include "billet.keep" $ | fromJson) }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
