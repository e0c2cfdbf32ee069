apiVersion: v1
kind: ConfigMap
{{ include "gputop.metadata" (list . "settings") }}
data:
  settings.yaml: | {{- toYaml (.Values.settings | default dict) | nindent 4 }}
