{{- define "gputop.name" -}}
{{- ternary .Release.Name (print .Release.Name "-gputop") (contains "gputop" .Release.Name) | trunc 48 | trimSuffix "-" -}}
{{- end }}

{{- define "gputop.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Takes (list $ SUFFIX), then optionally more labels, and a namespace, which is "" for a cluster's object. */}}
{{- define "gputop.metadata" -}}
{{- $ := first . -}}
{{- $namespace := $.Release.Namespace -}}
{{- if gt (len .) 3 }}{{ $namespace = index . 3 }}{{ end -}}
{{- $labels := dict
  "app.kubernetes.io/name" "gputop-exporter"
  "app.kubernetes.io/instance" $.Release.Name
  "app.kubernetes.io/version" $.Chart.AppVersion -}}
{{- if gt (len .) 2 }}{{ $labels = mergeOverwrite $labels (index . 2 | default dict) }}{{ end -}}
metadata:
  name: {{ include "gputop.name" $ }}-{{ index . 1 }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- toYaml $labels | nindent 4 }}
{{- end }}

{{/* Takes (list $ ROLE). The screen finds the exporters by these. */}}
{{- define "gputop.selector" -}}
app.kubernetes.io/name: gputop-exporter
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ ROLE). Monitors select by a label of our own, which a patched DaemonSet can carry too. */}}
{{- define "gputop.podMetadata" -}}
{{- $ := first . -}}
{{- $role := last . -}}
{{- $values := get $.Values $role -}}
labels:
  {{- if or (eq $role "cluster") (ne $.Values.node.mode "patch") }}
  {{- include "gputop.selector" . | nindent 2 }}
  {{- end }}
  gputop.io/exporter: {{ $role }}
  {{- with $values.podLabels }}{{ toYaml . | nindent 2 }}{{ end }}
annotations:
  gputop.io/settings-checksum: {{ toYaml $.Values.settings | sha256sum | quote }}
  {{- if $values.cdi }}
  nvidia.cdi.k8s.io/container.gputop-exporter: management.nvidia.com/gpu=all
  {{- if eq $values.mode "sidecar" }}
  nvidia.cdi.k8s.io/container.dcgm-exporter: management.nvidia.com/gpu=all
  {{- end }}
  {{- end }}
  {{- with $values.podAnnotations }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{/* Takes the values of a role. */}}
{{- define "gputop.placement" -}}
nodeSelector: {{- toYaml (.nodeSelector | default dict) | nindent 2 }}
tolerations: {{- toYaml (.tolerations | default list) | nindent 2 }}
{{- with .priorityClassName }}
priorityClassName: {{ . }}
{{- end }}
{{- end }}

{{/* What the pods of both roles share. A Service named gputop would else set GPUTOP_* variables. */}}
{{- define "gputop.pod" -}}
automountServiceAccountToken: true
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What their containers share. Neither probe's path waits on the driver. */}}
{{- define "gputop.container" -}}
name: gputop-exporter
image: {{ include "gputop.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
ports:
  - {name: gputop, containerPort: {{ .Values.port }}}
startupProbe:
  httpGet: {path: /healthz, port: gputop}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 90
livenessProbe:
  httpGet: {path: /healthz, port: gputop}
  periodSeconds: 30
  timeoutSeconds: 10
readinessProbe:
  httpGet: {path: /readyz, port: gputop}
  timeoutSeconds: 10
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Takes (list $ ENABLED KIND), and is empty for no. */}}
{{- define "gputop.wanted" -}}
{{- $enabled := toString (index . 1) -}}
{{- $present := (first .).Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" (last .)) -}}
{{- if or (eq $enabled "true") (and (eq $enabled "auto") $present) }}yes{{ end -}}
{{- end }}
