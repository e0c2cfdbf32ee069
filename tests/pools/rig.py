"""Run `apply` and `roll` as commands, on the real control plane with stand-ins for the nodes' programs."""

import json
import threading
from collections import namedtuple
from contextlib import contextmanager

import yaml

from gputop.actions.context import Timeouts
from tests.actions.rig import cordoned, our_taints
from tests.lab.controlplane import GPU, is_ready
from tests.lab.plugin_nodes import LABEL, REAL
from tests.lab.processes import wait_for
from tests.sweep.child import command_process

QUICK = Timeouts(poll=0.04, retry=0.2, settle=1, lease=1, report=0, notice=2)
Done = namedtuple("Done", "code out err")


class Terminal:
    def __init__(self, nodes, folder):
        self.nodes, self.cluster, self.folder = nodes, nodes.cluster, folder
        self.is_real = nodes.delays == REAL
        self.kubeconfig = self.cluster.kubeconfig

    def write(self, *pools, **only):
        """Write pools.yaml with these pools, or with `vdi` alone, and return the flag for it."""
        pools = pools or [{"name": "vdi", "selector": "pool=vdi"} | only]
        (self.folder / "pools.yaml").write_text(yaml.safe_dump({"version": 1, "pools": list(pools)}))
        return f"--filename={self.folder / 'pools.yaml'}"

    def start(self, *words, feed=True):
        delay = (
            [f"--mount-delay={self.nodes.delays.mount + 0.3:.1f}s"]
            if words[0] == "apply" and not self.is_real
            else []
        )
        flags = [f"--kubeconfig={self.kubeconfig}", *(self.nodes.flags() if feed else ())]
        for name in ("stdout", "stderr"):
            (self.folder / name).write_text("")
        process = command_process(
            [words[0], *delay, *words[1:], *flags], Timeouts() if self.is_real else QUICK, self.folder
        )
        process.start()
        return process

    def finish(self, process):
        try:
            process.join(1500 if self.is_real else 120)
        finally:
            process.kill()
        done = Done(process.exitcode, *((self.folder / name).read_text() for name in ("stdout", "stderr")))
        assert "Traceback" not in done.err, done.err
        return done

    def run(self, *words, code=0, feed=True):
        done = self.finish(self.start(*words, feed=feed))
        assert done.code == code, done.out + done.err
        return done

    def json(self, *words, code=0):
        return json.loads(self.run(*words, "-o", "json", code=code).out)

    def kill_when(self, is_time, *words):
        process = self.start(*words)
        wait_for(lambda: is_time() or process.exitcode is not None, timeout=900 if self.is_real else 100)
        process.kill()
        assert (done := self.finish(process)).code == -9, done.out + done.err


def sliced(replicas, **more):
    return {"method": "time-slicing", "replicas": replicas} | more


def sessions(cluster):
    """The GPU pods that are running, by uid."""
    return {pod["metadata"]["uid"]: pod for pod in cluster.pods(namespace="default") if is_ready(pod)}


def offers(cluster, resource=GPU):
    nodes = cluster.request("GET", "/api/v1/nodes")["items"]
    return {node["metadata"]["name"]: int(node["status"]["allocatable"].get(resource, 0)) for node in nodes}


def profile_label(cluster, name):
    return cluster.node(name)["metadata"]["labels"].get(LABEL)


def assert_in_service(nodes):
    assert not [name for name in nodes.nodes if cordoned(nodes.cluster, name)]
    assert not our_taints(nodes.cluster)
    assert not nodes.faults, nodes.faults


def versions(cluster):
    """What changes with any write to a node, a ConfigMap or a Lease."""
    paths = (
        "/api/v1/nodes",
        "/api/v1/namespaces/gpu-operator/configmaps",
        "/apis/nvidia.com/v1/clusterpolicies",
    )
    metas = [item["metadata"] for path in paths for item in cluster.request("GET", path)["items"]]
    return {meta["name"]: meta["resourceVersion"] for meta in metas if meta["name"] != "kube-root-ca.crt"}


@contextmanager
def reboot_command(nodes, folder, **how):
    """Yield a command that acts as `ssh $NODE reboot` does, and a list of the nodes that it has rebooted."""
    log, rebooted, stopping = folder / "reboots", [], threading.Event()
    log.write_text("")

    def follow():
        while not stopping.wait(0.02):
            for name in log.read_text().split()[len(rebooted) :]:
                rebooted.append(name)
                nodes.reboot(name, **how)

    thread = threading.Thread(target=follow)
    thread.start()
    try:
        yield (
            f"""echo "$NODE" >> {log}; echo "Connection to $NODE closed by remote host."; exit 255""",
            rebooted,
        )
    finally:
        stopping.set()
        thread.join()
