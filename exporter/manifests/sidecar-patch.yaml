# Made by `make generate` from exporter/chart. docs/install.md says how to use it.
spec:
  template:
    metadata:
      labels:
        gputop.io/exporter: node
      annotations:
        gputop.io/settings-checksum: "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"
    spec:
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
      volumes:
        - name: gputop-settings
          configMap: {name: gputop-settings}
        - name: gputop-pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}
