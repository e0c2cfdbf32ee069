{{- if .Values.cluster.enabled }}
apiVersion: apps/v1
kind: Deployment
{{ include "gputop.metadata" (list . "cluster") }}
spec:
  # Two replicas would count everything twice.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "gputop.selector" (list . "cluster") | nindent 6 }}
  template:
    metadata: {{- include "gputop.podMetadata" (list . "cluster") | nindent 6 }}
    spec:
      serviceAccountName: {{ include "gputop.name" . }}-cluster
      {{- include "gputop.pod" . | nindent 6 }}
      containers:
        - {{ include "gputop.container" . | indent 10 | trim }}
          args:
            - --role=cluster
            - --listen=:{{ .Values.port }}
            - --config=/etc/gputop/settings.yaml
            {{- if .Values.cluster.readLogs }}
            - --read-logs
            {{- end }}
          {{- with .Values.cluster.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          resources: {{- toYaml .Values.cluster.resources | nindent 12 }}
          {{- include "gputop.unprivileged" . | nindent 10 }}
      volumes:
        - name: settings
          configMap: {name: {{ include "gputop.name" . }}-settings}
      {{- include "gputop.placement" .Values.cluster | nindent 6 }}
      {{- with .Values.cluster.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
