# Made by `make generate` from exporter/chart. docs/install.md says how to use it.
apiVersion: v1
kind: Namespace
metadata:
  labels:
    pod-security.kubernetes.io/enforce: privileged
  name: gputop
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gputop-settings
  namespace: "gputop"
  labels:
    app.kubernetes.io/instance: gputop
    app.kubernetes.io/name: gputop-exporter
    app.kubernetes.io/version: 0.1.0
data:
  settings.yaml: |
    {}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gputop-node
  namespace: "gputop"
  labels:
    app.kubernetes.io/instance: gputop
    app.kubernetes.io/name: gputop-exporter
    app.kubernetes.io/version: 0.1.0
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gputop-cluster
  namespace: "gputop"
  labels:
    app.kubernetes.io/instance: gputop
    app.kubernetes.io/name: gputop-exporter
    app.kubernetes.io/version: 0.1.0
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gputop-exporter
  labels:
    app.kubernetes.io/instance: gputop
    app.kubernetes.io/name: gputop-exporter
    app.kubernetes.io/version: 0.1.0
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gputop-event-reader
  labels:
    app.kubernetes.io/instance: gputop
    app.kubernetes.io/name: gputop-exporter
    app.kubernetes.io/version: 0.1.0
rules:
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gputop-exporter
  labels:
    app.kubernetes.io/instance: gputop
    app.kubernetes.io/name: gputop-exporter
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gputop-exporter}
subjects:
  - {kind: ServiceAccount, name: "gputop-node", namespace: "gputop"}
  - {kind: ServiceAccount, name: "gputop-cluster", namespace: "gputop"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gputop-event-reader
  labels:
    app.kubernetes.io/instance: gputop
    app.kubernetes.io/name: gputop-exporter
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gputop-event-reader}
subjects:
  - {kind: ServiceAccount, name: gputop-cluster, namespace: "gputop"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gputop-viewer
  labels:
    app.kubernetes.io/instance: gputop
    app.kubernetes.io/name: gputop-exporter
    app.kubernetes.io/version: 0.1.0
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  # The guard's status.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gputop-guard], verbs: [get]}
  # The TUI's CPU and RAM columns.
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [get, list]}
  # Read by the actions' previews and by `doctor`.
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims, persistentvolumes, replicationcontrollers]
    verbs: [get, list]
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [get, list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  - {apiGroups: [kubevirt.io], resources: [virtualmachineinstances, virtualmachines], verbs: [get, list]}
  - {apiGroups: [kubevirt.io], resources: [kubevirts], verbs: [list]}
  - {apiGroups: [kubeflow.org], resources: [notebooks], verbs: [get, list]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
  - {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list]}
  - {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: [get, list]}
  - {apiGroups: [machine.openshift.io], resources: [machinesets, machines], verbs: [get, list]}
  - apiGroups: [monitoring.coreos.com]
    resources: [prometheuses, podmonitors, servicemonitors, prometheusrules]
    verbs: [get, list]
  # To find the Prometheus of a large fleet.
  - {apiGroups: [""], resources: [services], verbs: [list]}
  # Read by `why`: what quotas, queues and autoscalers say about waiting pods. The TUI's describe reads Events too.
  - {apiGroups: [""], resources: [events], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [get, list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads, localqueues, clusterqueues], verbs: [get, list]}
  - {apiGroups: [scheduling.volcano.sh, scheduling.run.ai], resources: [podgroups], verbs: [get, list]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list]}
---
# Bind this only per namespace: the proxy reaches any port of any pod, and ConfigMaps can hold sensitive data.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gputop-proxy
  labels:
    app.kubernetes.io/instance: gputop
    app.kubernetes.io/name: gputop-exporter
    app.kubernetes.io/version: 0.1.0
rules:
  - {apiGroups: [""], resources: [pods/proxy, services/proxy], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list]}
---
# For clusters whose control plane cannot reach pod ports. Bind this only per namespace too: a port-forward
# carries any traffic to any port of any pod, including ports on localhost, and no NetworkPolicy applies to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gputop-port-forward
  labels:
    app.kubernetes.io/instance: gputop
    app.kubernetes.io/name: gputop-exporter
    app.kubernetes.io/version: 0.1.0
rules:
  # Opening the WebSocket takes `get`, and since Kubernetes 1.35 `create` as well.
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  # To find the pod behind Prometheus's Service.
  - {apiGroups: [""], resources: [services, endpoints], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gputop-operator
  labels:
    app.kubernetes.io/instance: gputop
    app.kubernetes.io/name: gputop-exporter
    app.kubernetes.io/version: 0.1.0
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  # Logs can hold secrets, so viewers do not get them.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
# Bound only where asked. RBAC cannot limit a patch to one field, and whoever can change a pod template can
# read that namespace's Secrets and act as its service accounts.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gputop-suspend
  labels:
    app.kubernetes.io/instance: gputop
    app.kubernetes.io/name: gputop-exporter
    app.kubernetes.io/version: 0.1.0
rules:
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [patch]}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [patch]}
  - {apiGroups: [kubeflow.org], resources: [notebooks], verbs: [patch]}
  - {apiGroups: [kubevirt.io], resources: [virtualmachines], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gputop-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: gputop
    app.kubernetes.io/name: gputop-exporter
    app.kubernetes.io/version: 0.1.0
rules:
  # RBAC cannot limit `create` to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gputop], verbs: [get, update]}
  # To pause the guard, and to reset its breaker.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gputop-guard], verbs: [patch]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gputop-node
  namespace: "gputop"
  labels:
    app.kubernetes.io/instance: gputop
    app.kubernetes.io/name: gputop-exporter
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gputop-exporter
      app.kubernetes.io/instance: "gputop"
      app.kubernetes.io/component: node
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gputop-exporter
        app.kubernetes.io/instance: "gputop"
        app.kubernetes.io/component: node
        gputop.io/exporter: node
      annotations:
        gputop.io/settings-checksum: "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"
    spec:
      serviceAccountName: gputop-node
      runtimeClassName: nvidia
      automountServiceAccountToken: true
      enableServiceLinks: false
      # Without it the driver hides the processes of every other container.
      hostPID: true
      containers:
        - name: gputop-exporter
          image: "localhost/gputop-exporter:0.1.0"
          imagePullPolicy: IfNotPresent
          ports:
            - {name: gputop, containerPort: 9450}
          startupProbe:
            httpGet: {path: /healthz, port: gputop}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: gputop}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: gputop}
            timeoutSeconds: 10
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - --role=node
            - --listen=:9450
            - --config=/etc/gputop/settings.yaml
            - --pod-resources=/var/lib/kubelet/pod-resources/kubelet.sock
            - --dcgm=http://127.0.0.1:9400/metrics
          env:
            - name: GPUTOP_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: GPUTOP_RESTART_WITHOUT_DRIVER, value: "true"}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
          resources:
            limits:
              memory: 384Mi
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            readOnlyRootFilesystem: true
            runAsUser: 0
            runAsNonRoot: false
            privileged: false
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: gputop-settings, mountPath: /etc/gputop, readOnly: true}
            - {name: gputop-pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
        - name: dcgm-exporter
          image: "nvcr.io/nvidia/k8s/dcgm-exporter:4.5.3-4.8.2-distroless"
          env:
            - {name: DCGM_EXPORTER_LISTEN, value: ":9400"}
            - {name: DCGM_EXPORTER_KUBERNETES, value: "true"}
            # Without this, it adds no pod labels where the device plugin renames the resource.
            - {name: NVIDIA_RESOURCE_NAMES, value: nvidia.com/gpu.shared}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
          ports:
            - {name: metrics, containerPort: 9400}
          resources:
            requests:
              cpu: 100m
              memory: 512Mi
          # DCGM's profiling counters need SYS_ADMIN.
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            privileged: false
            allowPrivilegeEscalation: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add: ["SYS_ADMIN"]
          volumeMounts:
            - {name: gputop-pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
      volumes:
        - name: gputop-settings
          configMap: {name: gputop-settings}
        - name: gputop-pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - effect: NoSchedule
          operator: Exists
        - key: nvidia.com/gpu
          operator: Exists
        - key: sku
          operator: Equal
          value: gpu
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {"key":"gputop.io/gpu-node","operator":"In","values":["true"]}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"nvidia.com/gpu.present","operator":"In","values":["true"]}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"nvidia.com/gpu.count","operator":"Exists"}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"nvidia.com/gpu.product","operator":"Exists"}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"nvidia.com/gpu","operator":"In","values":["true","present","on","yes",""]}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"feature.node.kubernetes.io/pci-10de.present","operator":"In","values":["true"]}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"feature.node.kubernetes.io/pci-0300_10de.present","operator":"In","values":["true"]}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"feature.node.kubernetes.io/pci-0302_10de.present","operator":"In","values":["true"]}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"cloud.google.com/gke-accelerator","operator":"Exists"}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"k8s.amazonaws.com/accelerator","operator":"Exists"}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"aliyun.accelerator/nvidia_name","operator":"Exists"}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"karpenter.k8s.aws/instance-gpu-manufacturer","operator":"In","values":["nvidia"]}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"eks.amazonaws.com/instance-gpu-manufacturer","operator":"In","values":["nvidia"]}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"karpenter.azure.com/sku-gpu-manufacturer","operator":"In","values":["nvidia"]}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"doks.digitalocean.com/gpu-brand","operator":"In","values":["nvidia"]}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"kubernetes.azure.com/accelerator","operator":"In","values":["nvidia"]}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"accelerator","operator":"In","values":["nvidia"]}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"gpu-type","operator":"In","values":["nvidia"]}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
              - matchExpressions:
                  - {"key":"gpu","operator":"In","values":["true","on","yes","nvidia",""]}
                  - {"key":"nvidia.com/gpu.deploy.device-plugin","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter-dra","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.workload.config","operator":"NotIn","values":["vm-passthrough","vm-vgpu"]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gputop-cluster
  namespace: "gputop"
  labels:
    app.kubernetes.io/instance: gputop
    app.kubernetes.io/name: gputop-exporter
    app.kubernetes.io/version: 0.1.0
spec:
  # Two replicas would count everything twice.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: gputop-exporter
      app.kubernetes.io/instance: "gputop"
      app.kubernetes.io/component: cluster
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gputop-exporter
        app.kubernetes.io/instance: "gputop"
        app.kubernetes.io/component: cluster
        gputop.io/exporter: cluster
      annotations:
        gputop.io/settings-checksum: "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"
    spec:
      serviceAccountName: gputop-cluster
      automountServiceAccountToken: true
      enableServiceLinks: false
      containers:
        - name: gputop-exporter
          image: "localhost/gputop-exporter:0.1.0"
          imagePullPolicy: IfNotPresent
          ports:
            - {name: gputop, containerPort: 9450}
          startupProbe:
            httpGet: {path: /healthz, port: gputop}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: gputop}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: gputop}
            timeoutSeconds: 10
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - --role=cluster
            - --listen=:9450
            - --config=/etc/gputop/settings.yaml
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 20m
              memory: 64Mi
          # No runAsUser: the image sets the user, so OpenShift is free to assign another.
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/gputop, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: gputop-settings}
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
