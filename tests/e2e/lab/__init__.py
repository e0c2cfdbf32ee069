"""A cluster with one real node, on which pods really run. The `lab` fixture gives a new one.

    image = builder.build(bundle / "image")                    # the `builder` fixture; see image.added_bytes
    lab.node.load_image(image, "localhost/gputop-exporter:1")
    lab.add_runtime_class()                                    # `nvidia`; there is none at the start
    shell.run("gputop doctor")                                 # the `shell` fixture; also helm and kubectl
    lab.cluster.kubectl("logs", "train")                       # a `ControlPlane`, as in the other tests

    lab.run_pod("train", gpus=1)                               # busybox, Ready when this returns
    lab.use_vram({"default/train": 2048})                      # MiB, on the GPU of the pod's slice
    lab.driver.set([Card(processes=[Process(lab.node.pid_of("train"), sm=80)]), Card()])
    lab.node.set_nri_plugin(True)
    lab.node.set_toolkit_ready(True)

    with Monitoring(tmp_path, lab.cluster, ALERTS_FOLDER / "alertmanager.yml") as monitoring:
        wait_for(lambda: monitoring.prometheus.values("up", "job"))
        wait_for(lambda: monitoring.delivered("GputopVramNearlyFull"))

The kubelet, containerd and runc are real. The driver (two GPUs), the device plugin (four time-slices of
each) and the injection of the driver into containers (`inject.py`) are stand-ins. There is no DNS, no
kube-proxy and no registry. The test runs in the network namespace of `tests/lab/netns.py`, from which pod
addresses can be reached. It needs root, and cgroup v1 or the hybrid layout.

To use it by hand, see `python -m tests.e2e.lab --help`.
"""
