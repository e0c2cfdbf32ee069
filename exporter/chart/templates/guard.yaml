{{- if (.Values.guard).enabled }}
{{- $guard := .Values.guard }}
{{- /* Its pods have another name and port than the exporters, or gputop would take them for one. */}}
{{- $selector := dict "app.kubernetes.io/name" "gputop-guard" "app.kubernetes.io/instance" .Release.Name }}
{{- $settings := dig "guard" dict (.Values.settings | default dict) }}
{{- range $guard.act }}
{{- if not (dig . "enabled" true $settings) }}
{{- fail (printf "guard.act names %s, but settings.guard.%s.enabled turns it off." . .) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "gputop.metadata" (list . "guard") }}
spec:
  replicas: {{ $guard.replicas }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- toYaml $selector | nindent 8 }}
        gputop.io/exporter: guard
        {{- with $guard.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        gputop.io/settings-checksum: {{ toYaml .Values.settings | sha256sum | quote }}
        {{- with $guard.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "gputop.name" . }}-guard
      {{- include "gputop.pod" . | nindent 6 }}
      containers:
        - {{ include "gputop.container" . | replace "name: gputop-exporter" "name: guard" | replace "name: gputop," "name: metrics," | replace "port: gputop}" "port: metrics}" | indent 10 | trim }}
          command: [gputop, guard]
          args:
            - --publish
            - --direct
            - --listen=:{{ .Values.port }}
            - --config=/etc/gputop/settings.yaml
            {{- with $guard.act }}
            - --act={{ join "," . }}
            {{- end }}
          {{- with $guard.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          resources: {{- toYaml $guard.resources | nindent 12 }}
          {{- include "gputop.unprivileged" . | nindent 10 }}
      volumes:
        - name: settings
          configMap: {name: {{ include "gputop.name" . }}-settings}
      {{- include "gputop.placement" $guard | nindent 6 }}
      {{- with $guard.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- toYaml $selector | nindent 14 }}
{{- end }}
