# kube-prometheus-stack ignores monitors and rules without this label. The value is its Helm release's name.
monitors:
  enabled: true
  labels: {release: kube-prometheus-stack}
alerts:
  enabled: true
  labels: {release: kube-prometheus-stack}
dashboards:
  enabled: true
