{{/* A binding, or nothing if there are no subjects. Takes (list $ ROLE ROLE_KIND NAMESPACE SUBJECTS). */}}
{{- define "gputop.binding" }}
{{- $ := first . }}
{{- if last . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 3 | empty | ternary "ClusterRoleBinding" "RoleBinding" }}
{{ include "gputop.metadata" (list $ (index . 1) nil (index . 3)) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 2 }}, name: {{ include "gputop.name" $ }}-{{ index . 1 }}}
subjects: {{- toYaml (last .) | nindent 2 }}
{{- end }}
{{- end }}

{{- if .Values.people.enabled }}
{{- $operators := .Values.people.operators | default list }}
{{- $everyone := concat (.Values.people.viewers | default list) $operators }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gputop.metadata" (list . "viewer" nil "") }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  # The guard's status.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gputop-guard], verbs: [get]}
  # The TUI's CPU and RAM columns.
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [get, list]}
  # Read by the actions' previews and by `doctor`.
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims, persistentvolumes, replicationcontrollers]
    verbs: [get, list]
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [get, list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  - {apiGroups: [kubevirt.io], resources: [virtualmachineinstances, virtualmachines], verbs: [get, list]}
  - {apiGroups: [kubevirt.io], resources: [kubevirts], verbs: [list]}
  - {apiGroups: [kubeflow.org], resources: [notebooks], verbs: [get, list]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
  - {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list]}
  - {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: [get, list]}
  - {apiGroups: [machine.openshift.io], resources: [machinesets, machines], verbs: [get, list]}
  - apiGroups: [monitoring.coreos.com]
    resources: [prometheuses, podmonitors, servicemonitors, prometheusrules]
    verbs: [get, list]
  # To find the Prometheus of a large fleet.
  - {apiGroups: [""], resources: [services], verbs: [list]}
  # Read by `why`: what quotas, queues and autoscalers say about waiting pods. The TUI's describe reads Events too.
  - {apiGroups: [""], resources: [events], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [get, list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads, localqueues, clusterqueues], verbs: [get, list]}
  - {apiGroups: [scheduling.volcano.sh, scheduling.run.ai], resources: [podgroups], verbs: [get, list]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list]}
---
# Bind this only per namespace: the proxy reaches any port of any pod, and ConfigMaps can hold sensitive data.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gputop.metadata" (list . "proxy" nil "") }}
rules:
  - {apiGroups: [""], resources: [pods/proxy, services/proxy], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list]}
---
# For clusters whose control plane cannot reach pod ports. Bind this only per namespace too: a port-forward
# carries any traffic to any port of any pod, including ports on localhost, and no NetworkPolicy applies to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gputop.metadata" (list . "port-forward" nil "") }}
rules:
  # Opening the WebSocket takes `get`, and since Kubernetes 1.35 `create` as well.
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  # To find the pod behind Prometheus's Service.
  - {apiGroups: [""], resources: [services, endpoints], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gputop.metadata" (list . "operator" nil "") }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  # Logs can hold secrets, so viewers do not get them.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
# Bound only where asked. RBAC cannot limit a patch to one field, and whoever can change a pod template can
# read that namespace's Secrets and act as its service accounts.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gputop.metadata" (list . "suspend" nil "") }}
rules: {{- include "gputop.suspendRules" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gputop.metadata" (list . "lease" nil "kube-system") }}
rules:
  # RBAC cannot limit `create` to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gputop], verbs: [get, update]}
  # To pause the guard, and to reset its breaker.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gputop-guard], verbs: [patch]}
{{- include "gputop.binding" (list . "viewer" "ClusterRole" "" $everyone) }}
{{- $namespaces := append (.Values.people.proxyNamespaces | default list) .Release.Namespace | uniq }}
{{- range include "gputop.missingNamespaces" . | fromJsonArray }}{{ $namespaces = without $namespaces . }}{{ end }}
{{- range $namespaces }}
{{- include "gputop.binding" (list $ "proxy" "ClusterRole" . $everyone) }}
{{- if $.Values.people.portForward }}
{{- include "gputop.binding" (list $ "port-forward" "ClusterRole" . $everyone) }}
{{- end }}
{{- end }}
{{- include "gputop.binding" (list . "operator" "ClusterRole" "" $operators) }}
{{- $missing := include "gputop.missingNamespaces" . | fromJsonArray }}
{{- range .Values.people.suspendNamespaces | default list | uniq }}
{{- if not (has . $missing) }}
{{- include "gputop.binding" (list $ "suspend" "ClusterRole" (eq . "*" | ternary "" .) $operators) }}
{{- end }}
{{- end }}
{{- include "gputop.binding" (list . "lease" "Role" "kube-system" $operators) }}
{{- end }}
