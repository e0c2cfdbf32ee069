node:
  kubeletRoot: /var/lib/k0s/kubelet
