{{/*
The relabelings, with the Prometheus Operator's field names. Takes (list $ ROLE).
Even with honorLabels, the exporter's own pod and namespace would be added to every series that has none.
`instance` does not depend on the exporter's pod, so series continue when that pod is replaced.
*/}}
{{- define "gputop.relabelings" -}}
- {action: labeldrop, regex: pod|namespace|container}
- {action: replace, targetLabel: job, replacement: gputop-{{ last . }}}
{{- if eq (last .) "node" }}
- {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- else if eq (last .) "cluster" }}
- {action: replace, targetLabel: instance, replacement: cluster}
{{- end }}
{{- with (first .).Values.monitors.cluster }}
- {action: replace, targetLabel: cluster, replacement: {{ quote . }}}
{{- end }}
{{- end }}

{{- $roles := .Values.cluster.enabled | ternary (list "node" "cluster") (list "node") }}
{{- if (.Values.guard).enabled }}{{ $roles = append $roles "guard" }}{{ end }}
{{- if include "gputop.wanted" (list . .Values.monitors.enabled "PodMonitor") }}
{{- range $roles }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "gputop.metadata" (list $ . $.Values.monitors.labels) }}
spec:
  selector:
    matchLabels: {gputop.io/exporter: {{ . }}}
  podMetricsEndpoints:
    - port: {{ eq . "guard" | ternary "metrics" "gputop" }}
      interval: {{ $.Values.monitors.interval }}
      honorLabels: true
      relabelings: {{- include "gputop.relabelings" (list $ .) | nindent 8 }}
{{- end }}
{{- else }}
---
apiVersion: v1
kind: ConfigMap
{{ include "gputop.metadata" (list . "scrape-config") }}
data:
  config: |
    scrape_configs:
      {{- range $roles }}
      - job_name: gputop-{{ . }}
        scrape_interval: {{ $.Values.monitors.interval }}
        honor_labels: true
        kubernetes_sd_configs:
          - role: pod
            namespaces: {names: [{{ quote $.Release.Namespace }}]}
            selectors: [{role: pod, label: gputop.io/exporter={{ . }}}]
        relabel_configs:
          - {action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: {{ eq . "guard" | ternary "metrics" "gputop" }}}
          - {action: keep, source_labels: [__meta_kubernetes_pod_phase], regex: Running}
          {{- include "gputop.relabelings" (list $ .) | replace "targetLabel" "target_label" | replace "sourceLabels" "source_labels" | nindent 10 }}
      {{- end }}
{{- end }}
