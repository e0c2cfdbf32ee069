{{/* The node exporter's runtimeClassName, or empty for none. */}}
{{- define "gputop.runtimeClass" -}}
{{- if ne .Values.node.runtimeClassName "auto" -}}
{{ .Values.node.runtimeClassName }}
{{- else if or .Values.node.cdi .Values.node.dra -}}
{{- else if or (not (include "gputop.seesCluster" .)) (lookup "node.k8s.io/v1" "RuntimeClass" "" "nvidia") -}}
nvidia
{{- end -}}
{{- end }}

{{/* A container's securityContext. Takes (list $ CAPABILITIES). Only root may open the kubelet's socket. */}}
{{- define "gputop.nodeSecurity" -}}
runAsUser: 0
runAsNonRoot: false
{{- if (first .).Values.node.privileged }}
privileged: true
{{- else }}
privileged: false
{{- /* The API server rejects SYS_ADMIN together with allowPrivilegeEscalation: false. */}}
allowPrivilegeEscalation: {{ has "SYS_ADMIN" (last .) }}
seccompProfile: {type: RuntimeDefault}
capabilities:
  drop: [ALL]
  {{- with last . }}
  add: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "gputop.driverEnv" -}}
- {name: NVIDIA_VISIBLE_DEVICES, value: all}
{{- if .Values.node.mig }}
- {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
{{- end }}
{{- if .Values.node.driverRoot }}
- {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
{{- end }}
{{- end }}

{{/* The host mounts. Mount the socket's directory, since the kubelet recreates the socket when it restarts. */}}
{{- define "gputop.hostMounts" -}}
- {name: gputop-pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
{{- if .Values.node.driverRoot }}
- {name: gputop-driver, mountPath: /usr/local/nvidia, readOnly: true}
{{- end }}
{{- end }}

{{/* A container's resources, with the DRA claim if there is one. Takes (list $ RESOURCES). */}}
{{- define "gputop.nodeResources" -}}
{{- $resources := deepCopy (last . | default dict) -}}
{{- if (first .).Values.node.dra }}{{ $_ := set $resources "claims" (list (dict "name" "gputop-admin")) }}{{ end -}}
{{ toYaml $resources }}
{{- end }}

{{/*
An init container that waits for NVIDIA's container toolkit, whose NRI plugin adds the driver only when a
container is created. It gives up in the end, so that the exporter can report a driver that never came up.
*/}}
{{- define "gputop.waitForToolkit" -}}
name: gputop-wait-for-toolkit
image: {{ include "gputop.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
command:
  - sh
  - -c
  - |
    echo "Waiting for NVIDIA's container toolkit."
    tries=300
    until [ -e "$1" ]; do
      [ $((tries -= 1)) -gt 0 ] || { echo "It is not ready after 10 minutes. Starting anyway."; break; }
      sleep 2
    done
  - sh
  - {{ print "/toolkit/" (include "gputop.toolkitReadyFile" . | base) | quote }}
resources: {{- toYaml .Values.node.resources | nindent 2 }}
securityContext:
  readOnlyRootFilesystem: true
  {{- include "gputop.nodeSecurity" (list . list) | nindent 2 }}
volumeMounts:
  - {name: gputop-toolkit, mountPath: /toolkit, readOnly: true}
{{- end }}

{{/* The file to wait for, or empty. After `--reuse-values`, a release may lack the value. */}}
{{- define "gputop.toolkitReadyFile" -}}
{{- if .Values.node.cdi }}{{ dig "toolkitReadyFile" "/run/nvidia/validations/toolkit-ready" .Values.node }}{{ end -}}
{{- end }}

{{/* The part of a pod's spec that the DaemonSet and the patch share. */}}
{{- define "gputop.nodePod" -}}
{{- $node := .Values.node -}}
{{ include "gputop.pod" . }}
# Without it the driver hides the processes of every other container.
hostPID: true
{{- if $node.dra }}
resourceClaims:
  - {name: gputop-admin, resourceClaimTemplateName: {{ include "gputop.name" . }}-admin}
{{- end }}
{{- if include "gputop.toolkitReadyFile" . }}
initContainers:
  - {{ include "gputop.waitForToolkit" . | indent 4 | trim }}
{{- end }}
containers:
  - {{ include "gputop.container" . | indent 4 | trim }}
    args:
      - --role=node
      - --listen=:{{ .Values.port }}
      - --config=/etc/gputop/settings.yaml
      - --pod-resources=/var/lib/kubelet/pod-resources/kubelet.sock
      {{- if not (dig "exporter" "dcgm" "" (.Values.settings | default dict)) }}
      - --dcgm={{ eq $node.mode "beside" | ternary "auto" "http://127.0.0.1:9400/metrics" }}
      {{- end }}
    env:
      - name: GPUTOP_NODE_NAME
        valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
      {{- if not (hasKey (dig "exporter" dict (.Values.settings | default dict)) "restart_without_driver") }}
      - {name: GPUTOP_RESTART_WITHOUT_DRIVER, value: "true"}
      {{- end }}
      - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
      {{- include "gputop.driverEnv" . | nindent 6 }}
      {{- with $node.extraEnv }}{{ toYaml . | nindent 6 }}{{ end }}
    resources: {{- include "gputop.nodeResources" (list . $node.resources) | nindent 6 }}
    securityContext:
      readOnlyRootFilesystem: true
      {{- include "gputop.nodeSecurity" (list . ($node.mig | ternary (list "SYS_ADMIN") list)) | nindent 6 }}
    volumeMounts:
      - {name: gputop-settings, mountPath: /etc/gputop, readOnly: true}
      {{- include "gputop.hostMounts" . | nindent 6 }}
      {{- with $node.extraVolumeMounts }}{{ toYaml . | nindent 6 }}{{ end }}
  {{- if eq $node.mode "sidecar" }}
  - name: dcgm-exporter
    image: {{ $node.dcgmExporter.image | quote }}
    {{- with $node.dcgmExporter.args }}
    args: {{ toJson . }}
    {{- end }}
    env:
      - {name: DCGM_EXPORTER_LISTEN, value: ":9400"}
      - {name: DCGM_EXPORTER_KUBERNETES, value: "true"}
      # Without this, it adds no pod labels where the device plugin renames the resource.
      - {name: NVIDIA_RESOURCE_NAMES, value: nvidia.com/gpu.shared}
      - name: NODE_NAME
        valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
      {{- include "gputop.driverEnv" . | nindent 6 }}
    ports:
      - {name: metrics, containerPort: 9400}
    resources: {{- include "gputop.nodeResources" (list . $node.dcgmExporter.resources) | nindent 6 }}
    # DCGM's profiling counters need SYS_ADMIN.
    securityContext: {{- include "gputop.nodeSecurity" (list . (list "SYS_ADMIN")) | nindent 6 }}
    volumeMounts: {{- include "gputop.hostMounts" . | nindent 6 }}
  {{- end }}
volumes:
  - name: gputop-settings
    configMap: {name: {{ include "gputop.name" . }}-settings}
  - name: gputop-pod-resources
    hostPath: {path: {{ print (trimSuffix "/" $node.kubeletRoot) "/pod-resources" | quote }}, type: Directory}
  {{- with $node.driverRoot }}
  - name: gputop-driver
    hostPath: {path: {{ quote . }}}
  {{- end }}
  {{- with include "gputop.toolkitReadyFile" . }}
  - name: gputop-toolkit
    hostPath: {path: {{ dir . | quote }}, type: DirectoryOrCreate}
  {{- end }}
  {{- with $node.extraVolumes }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{- define "gputop.nodeAccount" -}}
{{ eq .Values.node.mode "patch" | ternary .Values.node.patchServiceAccount (print (include "gputop.name" .) "-node") }}
{{- end }}

{{/*
A DaemonSet of node exporters. Takes (list $ SUFFIX ANY_OF ALL_OF), where the last two are node selector
requirements. A selector cannot be changed, so only a further DaemonSet has a label to tell it from the first.
*/}}
{{- define "gputop.daemonSet" -}}
{{- $ := first . -}}
{{- $suffix := index . 1 -}}
{{- $anyOf := index . 2 -}}
{{- $allOf := index . 3 | default list -}}
apiVersion: apps/v1
kind: DaemonSet
{{ include "gputop.metadata" (list $ $suffix) }}
spec:
  selector:
    matchLabels: {{- include "gputop.selector" (list $ "node") | nindent 6 }}
      {{- if ne $suffix "node" }}
      gputop.io/daemonset: {{ $suffix }}
      {{- end }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata: {{- include "gputop.podMetadata" (list $ "node") | nindent 6 }}
    spec:
      serviceAccountName: {{ $.nodeAccount | default (include "gputop.nodeAccount" $) }}
      {{- with include "gputop.runtimeClass" $ }}
      runtimeClassName: {{ . }}
      {{- end }}
      {{- include "gputop.nodePod" $ | nindent 6 }}
      {{- include "gputop.placement" $.Values.node | nindent 6 }}
      {{- if or $anyOf $allOf }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- include "gputop.nodeTerms" (list $anyOf $allOf) | trim | nindent 14 }}
      {{- end }}
{{- end }}
