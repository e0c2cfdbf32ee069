{{- if .Values.node.dra }}
{{- /* The newest version that the cluster serves. v1 came with Kubernetes 1.34. */}}
{{- $version := "v1" }}
{{- range list "v1beta1" "v1beta2" "v1" }}
{{- if $.Capabilities.APIVersions.Has (print "resource.k8s.io/" . "/ResourceClaimTemplate") }}{{ $version = . }}{{ end }}
{{- end }}
{{- $request := dict "deviceClassName" "gpu.nvidia.com" "allocationMode" "All" "adminAccess" true }}
{{- if ne $version "v1beta1" }}{{ $request = dict "exactly" $request }}{{ end }}
apiVersion: resource.k8s.io/{{ $version }}
kind: ResourceClaimTemplate
{{ include "gputop.metadata" (list . "admin") }}
spec:
  spec:
    devices:
      requests:
        - {{ set $request "name" "gpus" | toJson }}
{{- end }}
