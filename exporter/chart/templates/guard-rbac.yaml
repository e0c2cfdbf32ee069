{{- if (.Values.guard).enabled }}
{{- $guard := .Values.guard }}
{{- $settings := dig "guard" dict (.Values.settings | default dict) }}
{{- $on := dict }}
{{- $acts := dict }}
{{- range list "placement" "faults" "budgets" "pressure" "idle" }}
{{- $_ := set $on . (dig . "enabled" true $settings) }}
{{- $_ := set $acts . (has . ($guard.act | default list)) }}
{{- end }}
{{- $suspendsOffenders := dig "budgets" "suspend_repeat_offenders" false $settings }}
{{- $plansSuspends := or $on.idle (and $on.budgets $suspendsOffenders) }}
{{- $account := list (dict "kind" "ServiceAccount" "name" (print (include "gputop.name" .) "-guard") "namespace" .Release.Namespace) }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "gputop.metadata" (list . "guard") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gputop.metadata" (list . "guard" nil "") }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if or $on.placement $on.faults $on.budgets $on.pressure }}
  # Which GPU the device plugin hands out next.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: [list]}
  {{- end }}
  {{- if or $on.faults $on.budgets $on.pressure $on.idle }}
  # Whether a pod may be removed.
  - {apiGroups: [""], resources: [namespaces], verbs: [list]}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [get, list]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get, list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  {{- end }}
  {{- if $on.pressure }}
  # Where its replacement can run.
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  {{- end }}
  {{- if $plansSuspends }}
  # Which workload to suspend, and what would start it again.
  - {apiGroups: [kubeflow.org], resources: [notebooks], verbs: [get]}
  - {apiGroups: [kubevirt.io], resources: [virtualmachineinstances, virtualmachines], verbs: [get, list]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
  - {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list]}
  {{- end }}
  {{- if or $acts.placement $acts.faults $acts.pressure }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  {{- end }}
  {{- if or $acts.faults $acts.budgets $acts.pressure }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  {{- if or $acts.faults $acts.budgets $acts.pressure $acts.idle }}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  {{- end }}
{{- include "gputop.binding" (list . "guard" "ClusterRole" "" $account) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gputop.metadata" (list . "guard-lease" nil "kube-system") }}
rules:
  # RBAC cannot limit `create` to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gputop-guard], verbs: [get, update]}
  {{- if or $acts.budgets $acts.pressure }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gputop], verbs: [get, update]}
  {{- else if $on.budgets }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gputop], verbs: [get]}
  {{- end }}
{{- include "gputop.binding" (list . "guard-lease" "Role" "kube-system" $account) }}
{{- if or $acts.idle (and $acts.budgets $suspendsOffenders) }}
{{- if not $guard.suspendNamespaces }}
{{- fail "The guard is to suspend workloads. List the namespaces where it may in guard.suspendNamespaces, or [\"*\"] for all." }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gputop.metadata" (list . "guard-suspend" nil "") }}
rules: {{- include "gputop.suspendRules" . | nindent 2 }}
{{- $missing := include "gputop.missingNamespaces" . | fromJsonArray }}
{{- range uniq $guard.suspendNamespaces }}
{{- if not (has . $missing) }}
{{- include "gputop.binding" (list $ "guard-suspend" "ClusterRole" (eq . "*" | ternary "" .) $account) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
