# Made by `make generate` from exporter/chart. docs/install.md says how to use it.
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: gputop-node
  namespace: "gputop"
  labels:
    app.kubernetes.io/instance: gputop
    app.kubernetes.io/name: gputop-exporter
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    matchLabels: {gputop.io/exporter: node}
  podMetricsEndpoints:
    - port: gputop
      interval: 15s
      honorLabels: true
      relabelings:
        - {action: labeldrop, regex: pod|namespace|container}
        - {action: replace, targetLabel: job, replacement: gputop-node}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: gputop-cluster
  namespace: "gputop"
  labels:
    app.kubernetes.io/instance: gputop
    app.kubernetes.io/name: gputop-exporter
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    matchLabels: {gputop.io/exporter: cluster}
  podMetricsEndpoints:
    - port: gputop
      interval: 15s
      honorLabels: true
      relabelings:
        - {action: labeldrop, regex: pod|namespace|container}
        - {action: replace, targetLabel: job, replacement: gputop-cluster}
        - {action: replace, targetLabel: instance, replacement: cluster}
