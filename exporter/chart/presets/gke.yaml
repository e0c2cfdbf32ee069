# For GKE Standard with Google's driver. There is no NVIDIA runtime, so the library comes from the host,
# and only a privileged container gets the devices without requesting a GPU.
node:
  runtimeClassName: ""
  driverRoot: /home/kubernetes/bin/nvidia
  privileged: true
