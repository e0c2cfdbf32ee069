{{- if .Values.networkPolicy.enabled }}
# Ingress only: the API server's address, which both exporters need, differs in every cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "gputop.metadata" (list . "exporter") }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: gputop-exporter
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  policyTypes: [Ingress]
  ingress:
    - from: {{- toYaml .Values.networkPolicy.from | nindent 8 }}
        {{- if (.Values.guard).enabled }}
        - podSelector:
            matchLabels: {app.kubernetes.io/name: gputop-guard}
        {{- end }}
      ports:
        - {port: {{ .Values.port }}, protocol: TCP}
        {{- if eq .Values.node.mode "sidecar" }}
        - {port: 9400, protocol: TCP}
        {{- end }}
{{- if (.Values.guard).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "gputop.metadata" (list . "guard") }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: gputop-guard
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  policyTypes: [Ingress]
  ingress:
    - from: {{- toYaml .Values.networkPolicy.from | nindent 8 }}
      ports:
        - {port: {{ .Values.port }}, protocol: TCP}
{{- end }}
{{- end }}
