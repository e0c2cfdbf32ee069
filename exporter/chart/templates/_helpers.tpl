{{- define "gputop.name" -}}
{{- ternary .Release.Name (print .Release.Name "-gputop") (contains "gputop" .Release.Name) | trunc 48 | trimSuffix "-" -}}
{{- end }}

{{- define "gputop.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* An object's metadata. Takes (list $ SUFFIX [LABELS [NAMESPACE]]). NAMESPACE is "" if it is cluster-scoped. */}}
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

{{/* The selector labels, by which the TUI and the commands find the exporters. Takes (list $ ROLE). */}}
{{- define "gputop.selector" -}}
app.kubernetes.io/name: gputop-exporter
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/*
A pod's labels and annotations. Takes (list $ ROLE).
PodMonitors select by gputop.io/exporter, since a patched DaemonSet can carry that label too.
*/}}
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

{{/* A pod's scheduling fields. Takes .Values.node or .Values.cluster. */}}
{{- define "gputop.placement" -}}
nodeSelector: {{- toYaml (.nodeSelector | default dict) | nindent 2 }}
tolerations: {{- toYaml (.tolerations | default list) | nindent 2 }}
{{- with .priorityClassName }}
priorityClassName: {{ . }}
{{- end }}
{{- end }}

{{/* The pod fields of both exporters. With service links, a Service named gputop would set GPUTOP_* variables. */}}
{{- define "gputop.pod" -}}
automountServiceAccountToken: true
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The container fields of both exporters. Neither /healthz nor /readyz blocks on the driver. */}}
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

{{/* The security context and the one mount of a container that needs nothing of its node. */}}
{{- define "gputop.unprivileged" -}}
# No runAsUser: the image sets the user, so OpenShift is free to assign another.
securityContext:
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  seccompProfile: {type: RuntimeDefault}
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: settings, mountPath: /etc/gputop, readOnly: true}
{{- end }}

{{/* "yes" if ENABLED is true, or is auto and the cluster has the CRD; otherwise empty. Takes (list $ ENABLED KIND). */}}
{{- define "gputop.wanted" -}}
{{- $enabled := toString (index . 1) -}}
{{- $present := (first .).Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" (last .)) -}}
{{- if or (eq $enabled "true") (and (eq $enabled "auto") $present) }}yes{{ end -}}
{{- end }}

{{/* "yes" if Helm can read the cluster. `lookup` finds nothing under `helm template`, as with Argo CD. */}}
{{- define "gputop.seesCluster" -}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}yes{{ end -}}
{{- end }}

{{/* A JSON list of the namespaces that the values name, and that are known not to exist. */}}
{{- define "gputop.missingNamespaces" -}}
{{- $missing := list -}}
{{- $named := concat (.Values.people.proxyNamespaces | default list) (.Values.people.suspendNamespaces | default list) (dig "suspendNamespaces" list (.Values.guard | default dict) | default list) -}}
{{- range without (uniq $named) .Release.Namespace "*" -}}
{{- if and (include "gputop.seesCluster" $) (not (lookup "v1" "Namespace" "" .)) }}{{ $missing = append $missing . }}{{ end -}}
{{- end -}}
{{ toJson $missing }}
{{- end }}

{{/* The RBAC rules that suspending and resuming a workload takes. */}}
{{- define "gputop.suspendRules" -}}
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [patch]}
- {apiGroups: [""], resources: [replicationcontrollers], verbs: [patch]}
- {apiGroups: [batch], resources: [jobs], verbs: [patch]}
- {apiGroups: [kubeflow.org], resources: [notebooks], verbs: [patch]}
- {apiGroups: [kubevirt.io], resources: [virtualmachines], verbs: [patch]}
{{- end }}
