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
          containers:
            - {name: gputop-exporter, $patch: delete}
          volumes:
            - {name: gputop-settings, $patch: delete}
            - {name: gputop-pod-resources, $patch: delete}
            - {name: gputop-driver, $patch: delete}
{{- else }}
apiVersion: apps/v1
kind: DaemonSet
{{ include "gputop.metadata" (list . "node") }}
spec:
  selector:
    matchLabels: {{- include "gputop.selector" (list . "node") | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata: {{- include "gputop.podMetadata" (list . "node") | nindent 6 }}
    spec:
      serviceAccountName: {{ include "gputop.nodeAccount" . }}
      {{- with include "gputop.runtimeClass" . }}
      runtimeClassName: {{ . }}
      {{- end }}
      {{- include "gputop.nodePod" . | nindent 6 }}
      {{- include "gputop.placement" $node | nindent 6 }}
      {{- if or $node.gpuNodes $node.onlyWhile }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range $node.gpuNodes | default (list nil) }}
              - matchExpressions:
                  {{- range prepend ($node.onlyWhile | default list) . | compact }}
                  - {{ toJson . }}
                  {{- end }}
              {{- end }}
      {{- end }}
{{- end }}
