{{- $node := .Values.node }}
{{- if eq $node.mode "patch" }}
apiVersion: v1
kind: ConfigMap
{{ include "gputop.metadata" (list . "sidecar") }}
data:
  patch: |
    spec:
      template:
        metadata: {{- include "gputop.podMetadata" (list . "node") | nindent 10 }}
        spec: {{- include "gputop.nodePod" . | nindent 10 }}
  unpatch: |
    spec:
      template:
        metadata:
          labels: {gputop.io/exporter: null}
          annotations: {gputop.io/settings-checksum: null, nvidia.cdi.k8s.io/container.gputop-exporter: null}
        spec:
          resourceClaims:
            - {name: gputop-admin, $patch: delete}
          initContainers:
            - {name: gputop-wait-for-toolkit, $patch: delete}
          containers:
            - {name: gputop-exporter, $patch: delete}
          volumes:
            - {name: gputop-settings, $patch: delete}
            - {name: gputop-pod-resources, $patch: delete}
            - {name: gputop-driver, $patch: delete}
            - {name: gputop-toolkit, $patch: delete}
{{- else }}
{{- $onlyWhile := $node.onlyWhile | default list }}
{{- if (.Values.vgpuHosts).enabled }}
{{- range $key, $value := .Values.vgpuHosts.labels }}
{{- $onlyWhile = append $onlyWhile (dict "key" $key "operator" "NotIn" "values" (list $value)) }}
{{- end }}
{{- end }}
{{- /* With no `gpuNodes` it runs on every node, and so on the extra ones too. */}}
{{- $gpuNodes := empty $node.gpuNodes | ternary list (concat ($node.gpuNodes | default list) ($node.extraGpuNodes | default list)) }}
{{ include "gputop.daemonSet" (list . "node" $gpuNodes $onlyWhile) }}
{{- end }}
