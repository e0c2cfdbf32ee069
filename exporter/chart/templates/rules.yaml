{{- $alerts := .Values.alerts }}
{{- $changes := deepCopy ($alerts.rules | default dict) }}
{{- if not .Values.cluster.enabled }}
{{- $changes = merge $changes (dict "GputopClusterRoleMissing" (dict "enabled" false)) }}
{{- end }}
{{- $groups := list }}
{{- range $path, $_ := .Files.Glob "files/rules/*.yml" }}
{{- range ($.Files.Get $path | fromYaml).groups }}
  {{- $kept := list }}
  {{- range .rules }}
    {{- $change := get $changes (.alert | default "") | default dict }}
    {{- if .alert }}
      {{- $_ := unset $changes .alert }}
      {{- $_ := mergeOverwrite . (pick $change "for") }}
      {{- $_ := mergeOverwrite .labels ($alerts.alertLabels | default dict) (pick $change "severity") }}
      {{- $_ := set .annotations "runbook_url" (print $alerts.runbookUrl "#" (lower .alert)) }}
    {{- end }}
    {{- if dig "enabled" true $change }}{{ $kept = append $kept . }}{{ end }}
  {{- end }}
  {{- if $kept }}{{ $groups = append $groups (set . "rules" $kept) }}{{ end }}
{{- end }}
{{- else }}
{{- fail "files/rules is empty. It is a symbolic link to alerts/rules: use the chart that `gputop bundle` writes." }}
{{- end }}
{{- with keys $changes }}
{{- fail (printf "Unknown alert in alerts.rules: %s. The chart's files/rules has the valid names." (join ", " (sortAlpha .))) }}
{{- end }}
{{- if include "gputop.wanted" (list . $alerts.enabled "PrometheusRule") }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "gputop.metadata" (list . "rules" $alerts.labels) }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- else if eq (toString $alerts.enabled) "auto" }}
apiVersion: v1
kind: ConfigMap
{{ include "gputop.metadata" (list . "rules") }}
data:
  gputop.rules.yml: | {{- toYaml (dict "groups" $groups) | nindent 4 }}
{{- end }}
