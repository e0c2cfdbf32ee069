# For k3s and RKE2. Their default runtime is not NVIDIA's, so the class must be named.
node:
  runtimeClassName: nvidia
