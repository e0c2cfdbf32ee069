# Alerts about pods that compete for a shared GPU, or hold slices that they do not use.
groups:
  - name: gputop.sharing
    rules:
      # The 5-minute wait is in the expression, since `for` would restart whenever the named pod changes.
      # A pod that has a whole GPU to itself may fill it: most frameworks do so on purpose.
      # MIG and vGPU divide a GPU into fixed parts, so on those GPUs only a shared MIG instance counts.
      - alert: GputopVramNearlyFull
        expr: |
          (
            min_over_time(card:gputop_gpu_memory_fill:ratio[5m])
            > on (cluster, node, gpu, uuid) card:gputop_gpu_threshold:max{name="memory_full", bound="max"}
            and on (cluster, node, gpu, uuid) (
              gputop_gpu_info{sharing=~"time-slicing|mps|hami|volcano|gpushare|kai"} or card:gputop_pods:count > 1
            )
            unless on (cluster, node, gpu, uuid) gputop_gpu_info{sharing=~"mig|mig-time-slicing|vgpu"}
          )
          * on (cluster, node, gpu, uuid) group_left (namespace, pod, owner) (
            group by (cluster, node, gpu, uuid, namespace, pod, owner) (card:gputop_memory_excess_bytes:top1)
            or on (cluster, node, gpu, uuid) group by (cluster, node, gpu, uuid) (gputop_gpu_memory_used_bytes)
          )
          or (
            max by (cluster, node, gpu, uuid, mig) (
              min_over_time(gputop_mig_memory_used_bytes[5m]) / (gputop_mig_memory_total_bytes > 0)
            )
            > on (cluster, node, gpu, uuid) group_left card:gputop_gpu_threshold:max{name="memory_full", bound="max"}
            and (
              count by (cluster, node, gpu, uuid, mig) (
                group by (cluster, node, gpu, uuid, mig, namespace, pod) (gputop_pod_gpu_slices{mig!=""})
              ) > 1
              or group by (cluster, node, gpu, uuid, mig) (gputop_slice_info{mig!=""})
            )
          )
        labels: {severity: warning}
        annotations:
          summary: >-
            VRAM of {{ $labels.node }} GPU {{ $labels.gpu }}{{ if $labels.mig }} MIG {{ $labels.mig }}{{ end }}
            is {{ $value | humanizePercentage }} full
            {{- if $labels.pod }}; {{ $labels.namespace }}/{{ $labels.pod }} is furthest over its VRAM budget
            {{- else if $labels.owner }}; the largest excess is {{ $labels.owner }} memory{{ end }}.
          command: gputop why node/{{ $labels.node }}
          runbook_url: docs/runbooks.md#gputopvramnearlyfull

      # Critical, because the next allocation fails in whichever pod makes it.
      - alert: GputopVramFilling
        expr: |
          (
            max by (cluster, node, gpu, uuid) (gputop_gpu_memory_time_to_full_seconds) < 900
            and card:gputop_pods:count > 1
          )
          * on (cluster, node, gpu, uuid) group_left (namespace, pod) (
            group by (cluster, node, gpu, uuid, namespace, pod) (card:gputop_memory_growth_bytes_per_second:top1)
            or on (cluster, node, gpu, uuid) group by (cluster, node, gpu, uuid) (gputop_gpu_memory_used_bytes)
          )
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: >-
            VRAM of {{ $labels.node }} GPU {{ $labels.gpu }} will be full in {{ $value | humanizeDuration }}
            {{- if $labels.pod }}; {{ $labels.namespace }}/{{ $labels.pod }} grows fastest{{ end }}.
          command: 'gputop why {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ else }}node/{{ $labels.node }}{{ end }}'
          runbook_url: docs/runbooks.md#gputopvramfilling

      # A fair share is not a guarantee, so it counts only on a GPU or MIG instance that is nearly full.
      - alert: GputopPodOverBudget
        expr: |
          max by (cluster, node, gpu, uuid, namespace, pod, mig, kind) (
            gputop_pod_gpu_memory_used_bytes - ignoring (kind) group_right () (
              gputop_pod_gpu_memory_budget_bytes{kind="explicit"}
              or gputop_pod_gpu_memory_budget_bytes and on (cluster, node, gpu, uuid, mig) (
                (card:gputop_gpu_memory_fill:ratio or gputop_mig_memory_used_bytes / (gputop_mig_memory_total_bytes > 0))
                > on (cluster, node, gpu, uuid) group_left card:gputop_gpu_threshold:max{name="memory_full", bound="max"}
              )
            )
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.pod }} is {{ $value | humanize1024 }}B over its VRAM budget
            on {{ $labels.node }} GPU {{ $labels.gpu }}{{ if $labels.mig }} MIG {{ $labels.mig }}{{ end }}.
          command: gputop why {{ $labels.namespace }}/{{ $labels.pod }}
          runbook_url: docs/runbooks.md#gputoppodoverbudget

      # Counts the active pods that get under a quarter of an equal share of a saturated GPU.
      # The driver cannot tell a starved pod from one that has little work, hence "suspected".
      - alert: GputopStarvationSuspected
        expr: |
          count by (cluster, node, gpu, uuid) (
            max by (cluster, node, gpu, uuid, namespace, pod) (
              avg_over_time(gputop_pod_gpu_utilization_ratio[5m])
              and on (cluster, node, gpu, uuid) (
                max by (cluster, node, gpu, uuid) (avg_over_time(gputop_gpu_utilization_ratio[5m]))
                > on (cluster, node, gpu, uuid) card:gputop_gpu_threshold:max{name="saturated", bound="max"}
                and on (cluster, node, gpu, uuid) gputop_gpu_info{sharing="time-slicing"}
              )
            )
            < on (cluster, node, gpu, uuid) group_left 0.25 / count by (cluster, node, gpu, uuid) (
              group by (cluster, node, gpu, uuid, namespace, pod) (gputop_pod_gpu_idle == 0)
            )
            and on (cluster, node, gpu, uuid, namespace, pod) gputop_pod_gpu_idle == 0
          )
          * on (cluster, node, gpu, uuid) group_left (namespace, pod) group by (cluster, node, gpu, uuid, namespace, pod) (
            topk by (cluster, node, gpu, uuid) (1, avg_over_time(gputop_pod_gpu_utilization_ratio[15m]))
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.node }} GPU {{ $labels.gpu }} is saturated and {{ $value }} active pod(s) get little GPU time;
            {{ $labels.namespace }}/{{ $labels.pod }} uses the most.
          command: gputop why node/{{ $labels.node }}
          runbook_url: docs/runbooks.md#gputopstarvationsuspected

      # The value is 0 where the pod's VRAM is unknown.
      - alert: GputopUseWithoutSlice
        expr: |
          max by (cluster, node, gpu, uuid, namespace, pod) (
            gputop_pod_gpu_memory_used_bytes
            and on (cluster, node, gpu, uuid, namespace, pod) gputop_pod_gpu_allowed_without_slice == 0
          )
          or max by (cluster, node, gpu, uuid, namespace, pod) (gputop_pod_gpu_allowed_without_slice == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.pod }} holds no slice and uses {{ $value | humanize1024 }}B
            of {{ $labels.node }} GPU {{ $labels.gpu }}.
          command: gputop why {{ $labels.namespace }}/{{ $labels.pod }}
          runbook_url: docs/runbooks.md#gputopusewithoutslice

      - alert: GputopOversubscribed
        expr: |
          max by (cluster, node, resource) (gputop_node_slices_oversubscribed) > 0
          unless on (cluster, node) node:gputop_alert_hold:bool
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Pods on {{ $labels.node }} hold {{ $value }} more {{ $labels.resource }} than is allocatable.
          command: gputop doctor {{ $labels.node }}
          runbook_url: docs/runbooks.md#gputopoversubscribed

      - alert: GputopIdleHolder
        expr: |
          max by (cluster, node, gpu, uuid, namespace, pod) (
            gputop_pod_gpu_quiet_seconds
            and on (cluster, node, gpu, uuid, namespace, pod) (gputop_pod_gpu_idle == 1 and gputop_pod_gpu_slices > 0)
          )
        for: 1h
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.pod }} holds a slice of {{ $labels.node }} GPU {{ $labels.gpu }}
            and has been idle for {{ $value | humanizeDuration }}.
          command: gputop why {{ $labels.namespace }}/{{ $labels.pod }}
          runbook_url: docs/runbooks.md#gputopidleholder

      - alert: GputopSteeringTaintLeft
        expr: max by (cluster, node) (gputop_node_steering_taints{state="expired"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            A rebalance or a guard that was killed left {{ $value }} taint(s) on {{ $labels.node }}.
          command: gputop rebalance --cleanup --dry-run
          runbook_url: docs/runbooks.md#gputopsteeringtaintleft
