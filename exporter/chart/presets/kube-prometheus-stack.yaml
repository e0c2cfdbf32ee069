# Its Prometheus ignores monitors and rules without this label. The value is the name of its Helm release.
monitors:
  enabled: true
  labels: {release: kube-prometheus-stack}
alerts:
  enabled: true
  labels: {release: kube-prometheus-stack}
dashboards:
  enabled: true
