{{- $name := include "gputop.name" . }}
{{- $accounts := list (include "gputop.nodeAccount" .) }}
{{- if ne .Values.node.mode "patch" }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "gputop.metadata" (list . "node") }}
{{- end }}
{{- if .Values.cluster.enabled }}
{{- $accounts = append $accounts (print $name "-cluster") }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "gputop.metadata" (list . "cluster") }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gputop.metadata" (list . "exporter" nil "") }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "gputop.metadata" (list . "exporter" nil "") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-exporter}
subjects:
  {{- range $accounts }}
  - {kind: ServiceAccount, name: {{ quote . }}, namespace: {{ quote $.Release.Namespace }}}
  {{- end }}
{{- if .Values.cluster.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gputop.metadata" (list . "event-reader" nil "") }}
rules:
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "gputop.metadata" (list . "event-reader" nil "") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-event-reader}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-cluster, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- if and .Values.cluster.enabled .Values.cluster.readLogs }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gputop.metadata" (list . "log-reader" nil "") }}
rules:
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "gputop.metadata" (list . "log-reader" nil "") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-log-reader}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-cluster, namespace: {{ quote .Release.Namespace }}}
{{- end }}
