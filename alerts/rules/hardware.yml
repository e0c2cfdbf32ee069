# Alerts about GPUs, drivers and nodes. The `for` durations are staggered, so that the root cause fires
# first and can inhibit the rest: a lost GPU, then a failed driver, then the effects of either.
groups:
  - name: gputop.hardware
    rules:
      # Needs a working source, since without one every GPU reads as lost. A cordon does not suppress it.
      - alert: GputopGpuLost
        expr: |
          count by (cluster, node, gpu, uuid) (max by (cluster, node, gpu, uuid) (gputop_gpu_up) == 0)
          and on (cluster, node) gputop_source_up{source=~"nvml|dcgm"} == 1
          unless on (cluster, node) node:gputop_driver_down:cards
          unless on (cluster, node) node:gputop_alert_hold:bool{reason=~"driver_.+"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.node }} GPU {{ $labels.gpu }} ({{ $labels.uuid }}) is lost: {{ $value }} GPU no longer responds.
          command: gputop why node/{{ $labels.node }}
          runbook_url: docs/runbooks.md#gputopgpulost

      - alert: GputopDriverDown
        expr: |
          node:gputop_driver_down:cards
          unless on (cluster, node) node:gputop_alert_hold:bool
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            The NVIDIA driver on {{ $labels.node }} has stopped responding; it served {{ $value }} GPU(s).
          command: gputop doctor {{ $labels.node }}
          runbook_url: docs/runbooks.md#gputopdriverdown

      - alert: GputopNodeNotReady
        expr: |
          (
               sum by (cluster, node) (max by (cluster, node, resource) (gputop_node_slices_requested))
            or max by (cluster, node) (gputop_node_ready)
          )
          and on (cluster, node) max by (cluster, node) (gputop_node_ready) == 0
          unless on (cluster, node) node:gputop_alert_hold:bool
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            GPU node {{ $labels.node }} is not Ready, with {{ $value }} slice(s) in use.
          command: gputop why node/{{ $labels.node }}
          runbook_url: docs/runbooks.md#gputopnodenotready

      # GputopGpuLost covers a GPU that the driver lists as lost. After a reboot it is not listed at all.
      # That reboot may also restart the cluster exporter, which forgets the count, so look back one day.
      - alert: GputopGpusMissing
        expr: |
          (
               max by (cluster, node) (gputop_node_gpus_stated)
            or max by (cluster, node) (max_over_time(gputop_node_gpus_expected[1d]))
          )
          - (
               count by (cluster, node) (group by (cluster, node, uuid) (gputop_gpu_up))
            or 0 * group by (cluster, node) (gputop_source_up{source="nvml"} == 1)
          ) > 0
          unless on (cluster, node) node:gputop_driver_down:cards
          unless on (cluster, node) node:gputop_alert_hold:bool
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.node }} has {{ $value }} GPU(s) fewer than expected.
          command: gputop doctor {{ $labels.node }}
          runbook_url: docs/runbooks.md#gputopgpusmissing

      - alert: GputopXidHardware
        expr: |
          time() - max by (cluster, node, gpu, uuid, xid) (gputop_gpu_xid_last_timestamp_seconds{class="hardware"}) < 900
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.node }} GPU {{ $labels.gpu }} reported XID {{ $labels.xid }}, a hardware fault,
            {{ $value | humanizeDuration }} ago.
          command: gputop why node/{{ $labels.node }}
          runbook_url: docs/runbooks.md#gputopxidhardware

      # Unlike an XID, this lasts until the GPU has recovered.
      - alert: GputopRecoveryNeeded
        expr: |
          max by (cluster, node, gpu, uuid, action) (
            gputop_gpu_recovery_action_info{action!~"none|recover_imex_domain|other"}
          )
        for: 4m
        labels: {severity: critical}
        annotations:
          summary: >-
            The driver asks for {{ $labels.action }} on {{ $labels.node }} GPU {{ $labels.gpu }}: {{ $value }} GPU is unfit for new work.
          command: gputop why node/{{ $labels.node }}
          runbook_url: docs/runbooks.md#gputoprecoveryneeded

      - alert: GputopXidWarning
        expr: |
          time() - max by (cluster, node, gpu, uuid, xid) (gputop_gpu_xid_last_timestamp_seconds{class="warning"}) < 900
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.node }} GPU {{ $labels.gpu }} reported XID {{ $labels.xid }} {{ $value | humanizeDuration }} ago.
          command: gputop why node/{{ $labels.node }}
          runbook_url: docs/runbooks.md#gputopxidwarning

      - alert: GputopXidApplication
        expr: |
          time() - max by (cluster, node, gpu, uuid, xid) (gputop_gpu_xid_last_timestamp_seconds{class="application"}) < 900
        labels: {severity: info}
        annotations:
          summary: >-
            A program on {{ $labels.node }} GPU {{ $labels.gpu }} caused XID {{ $labels.xid }}
            {{ $value | humanizeDuration }} ago.
          command: gputop why node/{{ $labels.node }}
          runbook_url: docs/runbooks.md#gputopxidapplication

      # Fires after the XID that comes with the error, and resolves before it.
      - alert: GputopEccUncorrected
        expr: |
          round(max by (cluster, node, gpu, uuid) (increase(gputop_gpu_ecc_errors_total{kind="uncorrected"}[14m]))) > 0
        for: 4m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.node }} GPU {{ $labels.gpu }} has had {{ $value }} new uncorrected ECC error(s).
          command: gputop why node/{{ $labels.node }}
          runbook_url: docs/runbooks.md#gputopeccuncorrected

      - alert: GputopRowRemapFailed
        expr: max by (cluster, node, gpu, uuid) (gputop_gpu_remap_failed) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.node }} GPU {{ $labels.gpu }} has failed to remap bad memory (remap_failed is {{ $value }}).
          command: gputop why node/{{ $labels.node }}
          runbook_url: docs/runbooks.md#gputoprowremapfailed

      - alert: GputopRowRemapPending
        expr: max by (cluster, node, gpu, uuid) (gputop_gpu_remap_pending) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.node }} GPU {{ $labels.gpu }} needs a reset to remap bad memory (remap_pending is {{ $value }}).
          command: gputop why node/{{ $labels.node }}
          runbook_url: docs/runbooks.md#gputoprowremappending

      - alert: GputopSlicesUnhealthy
        expr: |
          max by (cluster, node, gpu, uuid) (gputop_gpu_slices{state="unhealthy"}) > 0
          unless on (cluster, node) node:gputop_alert_hold:bool
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The device plugin reports {{ $value }} unhealthy slice(s) on {{ $labels.node }} GPU {{ $labels.gpu }}.
          command: gputop why node/{{ $labels.node }}
          runbook_url: docs/runbooks.md#gputopslicesunhealthy

      - alert: GputopGpuHot
        expr: |
          max by (cluster, node, gpu, uuid) (gputop_gpu_temperature_celsius)
          > on (cluster, node, gpu, uuid) card:gputop_gpu_threshold:max{name="temperature", bound="max"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.node }} GPU {{ $labels.gpu }} is at {{ $value }} °C.
          command: gputop why node/{{ $labels.node }}
          runbook_url: docs/runbooks.md#gputopgpuhot

      # Ignores the power cap, which a busy GPU reaches by design.
      - alert: GputopGpuThrottled
        expr: |
          max by (cluster, node, gpu, uuid, reason) (avg_over_time(gputop_gpu_throttled{reason!="power_cap"}[5m]) > 0.5)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.node }} GPU {{ $labels.gpu }} is throttled by {{ $labels.reason }}
            {{ $value | humanizePercentage }} of the time.
          command: gputop why node/{{ $labels.node }}
          runbook_url: docs/runbooks.md#gputopgputhrottled
