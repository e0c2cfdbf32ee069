# Label the namespace openshift.io/cluster-monitoring=true, so that platform monitoring scrapes it.
# User-workload monitoring would overwrite the workloads' `pod` and `namespace`.
openshift:
  enabled: true
node:
  # SELinux lets only a privileged container open the kubelet's socket.
  privileged: true
monitors:
  enabled: true
alerts:
  enabled: true
dashboards:
  enabled: false
networkPolicy:
  from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: openshift-monitoring}
    - namespaceSelector:
        matchLabels: {policy-group.network.openshift.io/host-network: ""}
