# Made by `make generate` from exporter/chart. docs/install.md says how to use it.
scrape_configs:
  - job_name: gputop-node
    scrape_interval: 15s
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: ["gputop"]}
        selectors: [{role: pod, label: gputop.io/exporter=node}]
    relabel_configs:
      - {action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: gputop}
      - {action: keep, source_labels: [__meta_kubernetes_pod_phase], regex: Running}
      - {action: labeldrop, regex: pod|namespace|container}
      - {action: replace, target_label: job, replacement: gputop-node}
      - {action: replace, target_label: instance, source_labels: [__meta_kubernetes_pod_node_name]}
  - job_name: gputop-cluster
    scrape_interval: 15s
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: ["gputop"]}
        selectors: [{role: pod, label: gputop.io/exporter=cluster}]
    relabel_configs:
      - {action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: gputop}
      - {action: keep, source_labels: [__meta_kubernetes_pod_phase], regex: Running}
      - {action: labeldrop, regex: pod|namespace|container}
      - {action: replace, target_label: job, replacement: gputop-cluster}
      - {action: replace, target_label: instance, replacement: cluster}
