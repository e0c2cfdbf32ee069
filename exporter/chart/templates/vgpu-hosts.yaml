{{- $hosts := .Values.vgpuHosts | default dict }}
{{- if $hosts.enabled }}
{{- $node := deepCopy .Values.node }}
{{- range $key, $value := dict "mode" "beside" "runtimeClassName" "" "cdi" false "dra" false "driverRoot" "" "privileged" true }}
{{- $_ := set $node $key $value }}
{{- end }}
{{- $library := required "vgpuHosts has no defaults here. Upgrade with --reset-then-reuse-values." $hosts.library }}
{{- /* The library is mounted alone: its directory also holds the C library of the driver's image. */}}
{{- $volume := dict "name" "gputop-nvml" "hostPath" (dict "path" $library "type" "File") }}
{{- $mount := dict "name" "gputop-nvml" "mountPath" "/opt/nvml/libnvidia-ml.so.1" "readOnly" true }}
{{- $_ := set $node "extraVolumes" (append ($node.extraVolumes | default list) $volume) }}
{{- $_ := set $node "extraVolumeMounts" (append ($node.extraVolumeMounts | default list) $mount) }}
{{- $_ := set $node "extraEnv" (append ($node.extraEnv | default list) (dict "name" "LD_LIBRARY_PATH" "value" "/opt/nvml")) }}
{{- $_ := set $node "podLabels" (merge (dict "gputop.io/daemonset" "vgpu-hosts") ($node.podLabels | default dict)) }}
{{- $anyOf := list }}
{{- range $key, $value := $hosts.labels }}
{{- $anyOf = append $anyOf (dict "key" $key "operator" "In" "values" (list $value)) }}
{{- end }}
{{- $values := set (omit .Values "node") "node" $node }}
{{- $scope := dict "Values" $values "Release" .Release "Chart" .Chart "nodeAccount" (include "gputop.nodeAccount" .) }}
{{ include "gputop.daemonSet" (list $scope "vgpu-hosts" $anyOf $hosts.onlyWhile) }}
{{- end }}
