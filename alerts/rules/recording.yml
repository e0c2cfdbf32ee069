# Recording rules. Each lists the labels that it keeps, including `cluster`, so a fleet that is scraped twice
# counts once, and two clusters with the same node names stay apart. The level `card:` means one physical GPU.
groups:
  - name: gputop.cards
    rules:
      - record: card:gputop_gpu_threshold:max
        expr: max by (cluster, node, gpu, uuid, name, bound) (gputop_gpu_threshold)

      - record: card:gputop_gpu_memory_usable_bytes:max
        expr: |
          max by (cluster, node, gpu, uuid) (gputop_gpu_memory_total_bytes - gputop_gpu_memory_reserved_bytes)
          or max by (cluster, node, gpu, uuid) (gputop_gpu_memory_total_bytes)

      - record: card:gputop_gpu_memory_fill:ratio
        expr: |
          max by (cluster, node, gpu, uuid) (gputop_gpu_memory_used_bytes)
          / (card:gputop_gpu_memory_usable_bytes:max > 0)

      # The number of pods on the GPU, with or without a slice.
      - record: card:gputop_pods:count
        expr: |
          count by (cluster, node, gpu, uuid) (
            group by (cluster, node, gpu, uuid, namespace, pod) (gputop_pod_gpu_slices or gputop_pod_gpu_memory_used_bytes)
          )

      # The pod or other owner that is furthest over its VRAM budget. Host and unattributed memory have no
      # budget, so all of it counts. Averaging keeps the result from flapping between two similar pods.
      # The inner topk leaves one series of each GPU to be regrouped, instead of one for each pod.
      - record: card:gputop_memory_excess_bytes:top1
        expr: |
          topk by (cluster, node, gpu, uuid) (1,
            max by (cluster, node, gpu, uuid, namespace, pod) (
              topk by (cluster, node, gpu, uuid) (1,
                  (avg_over_time(gputop_pod_gpu_memory_used_bytes[5m]) and gputop_pod_gpu_memory_used_bytes)
                - ignoring (kind) group_right gputop_pod_gpu_memory_budget_bytes
                or on (cluster, node, gpu, uuid, namespace, pod) gputop_pod_gpu_memory_used_bytes
              )
            )
            or max by (cluster, node, gpu, uuid, owner) (gputop_gpu_other_memory_bytes > 0)
          )

      - record: card:gputop_memory_growth_bytes_per_second:top1
        expr: |
          topk by (cluster, node, gpu, uuid) (1,
            max by (cluster, node, gpu, uuid, namespace, pod) (
              avg_over_time(gputop_pod_gpu_memory_growth_bytes_per_second[5m])
              and gputop_pod_gpu_memory_growth_bytes_per_second > 0
            )
          )

  - name: gputop.fleet
    rules:
      # The utilisation target: the mean over physical GPUs, each counted once.
      - record: cluster:gputop_gpu_utilization:mean
        expr: avg by (cluster) (max by (cluster, node, uuid) (gputop_gpu_target_value{target="utilization"}))

      - record: cluster:gputop_node_slices_allocatable:sum
        expr: sum by (cluster, resource) (max by (cluster, node, resource) (gputop_node_slices_allocatable))

      - record: cluster:gputop_node_slices_requested:sum
        expr: sum by (cluster, resource) (max by (cluster, node, resource) (gputop_node_slices_requested))

  - name: gputop.maintenance
    rules:
      # Each state lasts 10 minutes longer than its cause: the driver and the exporter need time to come
      # back, and a drain may evict the cluster exporter itself.
      - record: node:gputop_maintenance:bool
        # The guard's cordon is no maintenance: somebody must still hear of the fault.
        expr: |
          max by (cluster, node) (max_over_time(gputop_node_unschedulable[10m]))
          unless on (cluster, node) gputop_node_cordoned_by_guard
        labels: {reason: cordon}

      - record: node:gputop_maintenance:bool
        expr: max by (cluster, node) (max_over_time(gputop_node_driver_changing[10m]))
        labels: {reason: driver_change}

      - record: node:gputop_maintenance:bool
        expr: max by (cluster, node) (max_over_time(gputop_node_driver_released[10m]))
        labels: {reason: driver_release}

      # After a reboot the GPU Operator builds the driver again.
      - record: node:gputop_maintenance:bool
        expr: |
          max by (cluster, node) (gputop_node_ready)
          * (1 - min by (cluster, node) (min_over_time(gputop_node_ready[15m])))
        labels: {reason: restart}

      # Maintenance suppresses alerts for its first 2 hours only, so a forgotten cordon cannot hide a fault.
      - record: node:gputop_alert_hold:bool
        expr: |
          node:gputop_maintenance:bool == 1
          unless (node:gputop_maintenance:bool offset 2h == 1 and min_over_time(node:gputop_maintenance:bool[2h]) == 1)

  - name: gputop.driver
    rules:
      # Nodes whose driver has stopped working. A driver that never worked is an installation problem.
      # Without a driver the exporter's container may not start, and then the only sign is the lost slices.
      # The value is the number of GPUs that the node has had.
      - record: node:gputop_driver_down:cards
        expr: |
          (
               count by (cluster, node) (group by (cluster, node, uuid) (gputop_gpu_up))
            or max by (cluster, node) (gputop_node_gpus_expected)
            or 0 * group by (cluster, node) (gputop_source_up or gputop_node_ready)
          )
          and on (cluster, node) (
              max by (cluster, node) (gputop_source_up{source="nvml"}) == 0
            or
              sum by (cluster, node) (gputop_node_slices_allocatable) == 0
              and on (cluster, node) gputop_node_ready == 1
              unless on (cluster, node) gputop_node_exporter_info
          )
          and on (cluster, node) (
               gputop_source_last_success_timestamp_seconds{source="nvml"}
            or max_over_time(gputop_source_up{source="nvml"}[1d]) == 1
          )
          unless on (cluster, node) gputop_node_driver_released == 1
