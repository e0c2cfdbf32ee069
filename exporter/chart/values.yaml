# `gputop install` chooses these for a cluster. presets/ has values for platforms and for kube-prometheus-stack.

image:
  # `gputop bundle` writes the image's build context. A name under `localhost` keeps the kubelet from
  # pulling whatever a public registry has under the same name.
  repository: localhost/gputop-exporter
  tag: ""  # defaults to the chart's appVersion
  digest: ""  # such as sha256:0123..., to pin the image
  pullPolicy: IfNotPresent
  pullSecrets: []

port: 9450

# gputop's settings file, for the exporters and the guard. The alerts take their thresholds from it. For example:
#   targets: {utilization: {min: 0.6}}
#   pods: {allow_without_slice: [home/camera]}
settings: {}

# The node exporter, which runs on each GPU node.
node:
  # beside:  a DaemonSet that finds the dcgm-exporter of its node, if there is one.
  # sidecar: a DaemonSet with dcgm-exporter and gputop-exporter in one pod.
  # patch:   no DaemonSet, but a patch that adds the sidecar to one of yours in this namespace.
  mode: beside
  # With `patch`: the service account of that DaemonSet.
  patchServiceAccount: dcgm-exporter
  # With `sidecar`.
  dcgmExporter:
    image: nvcr.io/nvidia/k8s/dcgm-exporter:4.5.3-4.8.2-distroless
    args: []
    resources:
      requests: {cpu: 100m, memory: 512Mi}

  kubeletRoot: /var/lib/kubelet
  # `auto` is `nvidia`, unless Helm can see that the cluster has no such RuntimeClass. "" is none.
  runtimeClassName: auto
  # Request the driver with a CDI annotation, as the GPU Operator's NRI plugin needs.
  cdi: false
  # With `cdi`: the pod waits up to 10 minutes for this file on the node. "" does not wait.
  toolkitReadyFile: /run/nvidia/validations/toolkit-ready
  # Request the driver with a DRA claim on every GPU, as the GPU Operator's GPUCluster mode needs. The claim has
  # admin access, so it takes no GPU from anyone. Label the namespace resource.kubernetes.io/admin-access=true.
  dra: false
  # The host directory that has the driver's lib64, for clusters where no runtime injects it. Needs `privileged`.
  driverRoot: ""
  # Let the exporter see all MIG instances. This adds CAP_SYS_ADMIN.
  mig: false
  privileged: false

  # The DaemonSet runs on a node that matches any one of these, or of `extraGpuNodes`. An entry is a requirement
  # on a label, or on the node's name with the key metadata.name.
  gpuNodes:
    - {key: gputop.io/gpu-node, operator: In, values: ["true"]}
    - {key: nvidia.com/gpu.present, operator: In, values: ["true"]}
    - {key: nvidia.com/gpu.count, operator: Exists}
    - {key: nvidia.com/gpu.product, operator: Exists}
    - {key: nvidia.com/gpu, operator: In, values: ["true", "present", "on", "yes", ""]}
    - {key: feature.node.kubernetes.io/pci-10de.present, operator: In, values: ["true"]}
    - {key: feature.node.kubernetes.io/pci-0300_10de.present, operator: In, values: ["true"]}
    - {key: feature.node.kubernetes.io/pci-0302_10de.present, operator: In, values: ["true"]}
    - {key: cloud.google.com/gke-accelerator, operator: Exists}
    - {key: k8s.amazonaws.com/accelerator, operator: Exists}
    - {key: aliyun.accelerator/nvidia_name, operator: Exists}
    - {key: karpenter.k8s.aws/instance-gpu-manufacturer, operator: In, values: [nvidia]}
    - {key: eks.amazonaws.com/instance-gpu-manufacturer, operator: In, values: [nvidia]}
    - {key: karpenter.azure.com/sku-gpu-manufacturer, operator: In, values: [nvidia]}
    - {key: doks.digitalocean.com/gpu-brand, operator: In, values: [nvidia]}
    - {key: kubernetes.azure.com/accelerator, operator: In, values: [nvidia]}
    - {key: accelerator, operator: In, values: [nvidia]}
    - {key: gpu-type, operator: In, values: [nvidia]}
    - {key: gpu, operator: In, values: ["true", "on", "yes", "nvidia", ""]}
    # No affinity can select by capacity. So Helm looks up the nodes that have a resource of such a name and none
    # of the labels above, and names them. That covers only the nodes that exist when it runs.
    - resource: '^(nvidia\.com/(gpu(\.shared)?$|mig-)|volcano\.sh/vgpu-number$|aliyun\.com/gpu-mem$)'
  extraGpuNodes: []
  # Its pod is removed from a node while any of these does not match. A running container keeps the old
  # driver's libraries, so it must be recreated after a driver upgrade.
  onlyWhile:
    - key: nvidia.com/gpu.deploy.device-plugin
      operator: NotIn
      values: [paused-for-driver-upgrade, paused-for-mig-change]
    - key: nvidia.com/gpu.deploy.dcgm-exporter
      operator: NotIn
      values: [paused-for-driver-upgrade, paused-for-mig-change]
    - key: nvidia.com/gpu.deploy.dcgm-exporter-dra
      operator: NotIn
      values: [paused-for-driver-upgrade, paused-for-mig-change]
    - key: nvidia.com/gpu.deploy.dra-validator
      operator: NotIn
      values: [paused-for-driver-upgrade, paused-for-mig-change]
    - {key: nvidia.com/gpu.workload.config, operator: NotIn, values: [vm-passthrough, vm-vgpu]}
  nodeSelector:
    kubernetes.io/os: linux
  # A taint that keeps work off a GPU node is no reason not to measure it.
  tolerations:
    - {operator: Exists, effect: NoSchedule}
    - {key: nvidia.com/gpu, operator: Exists}
    - {key: sku, operator: Equal, value: gpu}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 384Mi}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# A second DaemonSet of node exporters, for hosts that give vGPUs to virtual machines. Those have no NVIDIA
# container runtime, so its pods are privileged and mount the driver's library from the host.
# What is not set here is as in `node`.
vgpuHosts:
  enabled: false
  # The GPU Operator's path with an Ubuntu driver image.
  library: /run/nvidia/driver/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1
  # The first DaemonSet stays off a node with any of these labels, and this one runs there.
  labels:
    nvidia.com/gpu.workload.config: vm-vgpu
    nvidia.com/gpu.deploy.vgpu-manager: "true"
  onlyWhile:
    - key: nvidia.com/gpu.deploy.sandbox-device-plugin
      operator: NotIn
      values: [paused-for-driver-upgrade]

# The cluster exporter, a Deployment with one replica.
cluster:
  enabled: true
  # Look for CUDA out-of-memory errors in the log of each GPU container that fails. Without this, a VRAM kill is
  # seen only in pods that set terminationMessagePolicy: FallbackToLogsOnError. It is off because it lets the
  # cluster exporter read the logs of every pod.
  readLogs: false
  nodeSelector:
    kubernetes.io/os: linux
  # So that it can be scheduled in a cluster whose nodes all have GPUs.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 1Gi}
  extraEnv: []

# The guard, which taints full nodes, cordons faulty ones and more. Its thresholds are under `settings.guard`.
guard:
  enabled: false
  # The policies that act: placement, faults, budgets, pressure, idle. The others only report, and get no
  # permission to change anything.
  act: []
  # Where the idle policy, or budgets with suspend_repeat_offenders, may suspend workloads, or ["*"] for all.
  # That takes `patch` on the workloads: see people.suspendNamespaces.
  suspendNamespaces: []
  # One leads, and the others stand by.
  replicas: 2
  nodeSelector:
    kubernetes.io/os: linux
  # Its own taint must not keep it from running.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
    - {key: status-taint.cluster-autoscaler.kubernetes.io/no-room.gputop, operator: Exists}
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  extraEnv: []

# In monitors, alerts and dashboards, `enabled: auto` means: if the Prometheus Operator's CRDs are installed.
monitors:
  # Without PodMonitors, a ConfigMap holds the same jobs as a plain scrape config.
  enabled: auto
  interval: 15s
  labels: {}
  # The value of a `cluster` label on every series. Leave it empty if Prometheus adds that as an external label.
  cluster: ""

alerts:
  enabled: auto
  labels: {}
  # Added to every alert, for routing.
  alertLabels: {}
  # Where you publish runbooks.md, which `gputop bundle` writes. The default is its path in gputop's repository.
  runbookUrl: docs/runbooks.md
  # Overrides for individual alerts. For example:
  #   GputopIdleHolder: {enabled: false}
  #   GputopGpuHot: {severity: critical, for: 5m}
  rules: {}

dashboards:
  enabled: auto
  namespace: ""  # defaults to the release's namespace
  labels:
    grafana_dashboard: "1"
  annotations: {}

# ClusterRoles for the users of gputop. Each list holds RBAC subjects, such as {kind: Group, name: gpu-oncall}.
people:
  enabled: true
  viewers: []
  operators: []
  # The namespaces, besides this one, in which they may use pods/proxy and services/proxy. One that does not
  # exist yet is left out until the next upgrade.
  proxyNamespaces: []
  # Also allow pods/portforward there, for clusters whose control plane cannot reach pod ports.
  portForward: false
  # The namespaces in which operators may suspend and resume workloads, or ["*"] for all. That takes `patch`
  # on the workloads, which also lets them run any image there, with its Secrets.
  suspendNamespaces: []

networkPolicy:
  enabled: false
  # Who may read the exporters. For pods/proxy, add the API server's addresses as an ipBlock.
  from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

openshift:
  # A SecurityContextConstraints for the node exporter, and RBAC permissions for platform monitoring.
  enabled: false

# `gputop install` records here which values it chose, to tell them from yours the next time.
chosenByInstall: {}
