{{- $dashboards := .Values.dashboards }}
{{- if include "gputop.wanted" (list . $dashboards.enabled "PodMonitor") }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
{{- $suffix := base $path | trimSuffix ".json" | replace "gputop-" "dashboard-" }}
---
apiVersion: v1
kind: ConfigMap
{{ include "gputop.metadata" (list $ $suffix $dashboards.labels ($dashboards.namespace | default $.Release.Namespace)) }}
  {{- with $dashboards.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{ base $path }}: | {{- $.Files.Get $path | trim | nindent 4 }}
{{- end }}
{{- end }}
