# NVENC. Streams get worse or fail to start, but none is lost, so nothing here pages.
groups:
  - name: gputop.streaming
    rules:
      - alert: GputopEncoderSaturated
        expr: |
          max by (cluster, node, gpu, uuid) (avg_over_time(gputop_gpu_encoder_utilization_ratio[5m]))
          > on (cluster, node, gpu, uuid) card:gputop_gpu_threshold:max{name="encoder_saturated", bound="max"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The encoder of {{ $labels.node }} GPU {{ $labels.gpu }} is {{ $value | humanizePercentage }} busy.
          command: gputop rebalance --dry-run
          runbook_url: docs/runbooks.md#gputopencodersaturated

      - alert: GputopEncoderLatencyHigh
        expr: |
          max by (cluster, node, gpu, uuid) (
            avg_over_time(gputop_gpu_encoder_latency_seconds[5m]) and gputop_gpu_encoder_sessions > 0
          )
          > on (cluster, node, gpu, uuid) card:gputop_gpu_threshold:max{name="encoder_latency", bound="max"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.node }} GPU {{ $labels.gpu }} takes {{ $value | humanizeDuration }} to encode a frame.
          command: gputop rebalance --dry-run
          runbook_url: docs/runbooks.md#gputopencoderlatencyhigh

      # The cap is over all of a machine's GeForce cards together. On a machine with none, it comes from
      # the settings, and every card counts.
      - alert: GputopEncoderSessionCap
        expr: |
          sum by (cluster, node) (
            max by (cluster, node, uuid) (gputop_gpu_encoder_sessions)
            unless on (cluster, node, uuid) (
              gputop_gpu_mode_info{geforce="false"} and on (cluster, node) gputop_gpu_mode_info{geforce="true"}
            )
          )
          >= max by (cluster, node) (gputop_node_encoder_session_limit > 0)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.node }} has {{ $value }} NVENC sessions open, which is its cap; the next will fail.
          command: gputop cordon {{ $labels.node }}
          runbook_url: docs/runbooks.md#gputopencodersessioncap
