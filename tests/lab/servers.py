"""The processes of a control plane, and ways to talk to it. Tests use `ControlPlane`, which builds on it."""

import json
import secrets
import shutil
import ssl
import subprocess
from pathlib import Path

import httpx

from tests.lab import netns
from tests.lab.pki import Authority
from tests.lab.processes import Process, free_port
from tests.lab.standins import Kubelets
from tests.lab.tools import tool


class Servers:
    _fixed_port = None
    _bind_address = "127.0.0.1"
    # Without the garbage collectors, a pod may name an owner or a node that does not exist.
    _controllers = "*,-garbage-collector-controller,-pod-garbage-collector-controller"
    _stand_ins = Kubelets

    def __init__(self, folder, *, in_netns=False):
        self.folder = Path(folder)
        self.in_netns = in_netns
        self.host_ip = netns.HOST_IP if in_netns else "127.0.0.1"
        self.port = self._fixed_port or free_port()
        self.server = f"https://127.0.0.1:{self.port}"
        self.token = secrets.token_hex(16)
        self.authority = Authority(self.folder)
        self.kubeconfig = self.write_kubeconfig({"token": self.token})
        self._etcd_url = f"http://127.0.0.1:{free_port()}"
        hosts = ["127.0.0.1", netns.HOST_IP, netns.API_SERVICE_IP, "kubernetes"]
        self._serving = self.authority.issue("api", hosts=hosts)
        self._more_apiserver_flags = []
        self._signing_key = self.authority.issue("service-accounts")[1]
        self._processes = {}
        self._client = self._new_client()
        network = netns.NETWORK if in_netns else "127.1.0"
        self._kubelets = self._stand_ins(self._new_client(), self.host_ip, network)
        self._with_controllers = False

    def start(self):
        peer = f"http://127.0.0.1:{free_port()}"
        self._run(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--heartbeat-interval=20",
            "--election-timeout=100",
            "--unsafe-no-fsync",
            # Without it, on etcd 3.4, a watch that names no resourceVersion fails. At 200 ms, an idle
            # control plane takes a fifth of a core.
            "--experimental-watch-progress-notify-interval=1s",
        ).wait_until(lambda: httpx.get(f"{self._etcd_url}/health", trust_env=False).is_success)
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        self.start_apiserver()
        self._kubelets.start()

    def stop(self):
        self._kubelets.stopping.set()
        self._end(*reversed(self._processes))
        self._client.close()
        shutil.rmtree(self.folder / "etcd", ignore_errors=True)

    def start_apiserver(self):
        """Does nothing while it runs."""
        if "kube-apiserver" in self._processes:
            return
        self._run(
            "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            f"--bind-address={self._bind_address}",
            f"--secure-port={self.port}",
            f"--advertise-address={self.host_ip}",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={self._serving[0]}",
            f"--tls-private-key-file={self._serving[1]}",
            f"--client-ca-file={self.authority.cert}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=Node,RBAC",
            "--allow-privileged",
            # It would taint each new node as not ready until a controller next looks.
            "--disable-admission-plugins=TaintNodesByCondition",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self._signing_key}",
            f"--service-account-signing-key-file={self._signing_key}",
            f"--service-cluster-ip-range={netns.SERVICE_NETWORK}.0/24",
            "--delete-collection-workers=8",
            *self._more_apiserver_flags,
        ).wait_until(lambda: self._client.get("/readyz").is_success)
        self.run_controllers(self._with_controllers)

    def stop_apiserver(self):
        """Kill it. The controllers go too, or their back-off would outlast the test."""
        self._end("kube-controller-manager", "kube-scheduler", "kube-apiserver")

    def restart_apiserver(self):
        self.stop_apiserver()
        self.start_apiserver()

    def run_controllers(self, wanted):
        """Start or stop the scheduler and the controller manager."""
        self._with_controllers = wanted
        if not wanted:
            self._end("kube-controller-manager", "kube-scheduler")
        elif "kube-scheduler" not in self._processes:
            common = (f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0")
            self._run("kube-scheduler", *common)
            self._run(
                "kube-controller-manager",
                *common,
                f"--controllers={self._controllers}",
                # So that a node stays as its status says, with no heartbeat.
                "--node-monitor-grace-period=24h",
                f"--service-account-private-key-file={self._signing_key}",
                f"--root-ca-file={self.authority.cert}",
                f"--flex-volume-plugin-dir={self.folder / 'flex'}",
                "--kube-api-qps=500",
                "--kube-api-burst=1000",
            )

    def request(self, method, path, body=None, *, check=True, content_type=None):
        """As the administrator; returns the JSON, with `check=False` of a failure too. PATCH merges."""
        usual = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self._client.request(
            method, path, json=body, headers={"Content-Type": content_type or usual}
        )
        assert response.is_success or not check, f"{method} {path}: {response.status_code} {response.text}"
        return response.json()

    def kubectl(self, *args, input=None, check=True):
        """Returns its standard output, or with `check=False` the CompletedProcess."""
        own = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'cache'}"]
        done = subprocess.run(
            [tool("kubectl"), *own, *map(str, args)], input=input, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0 or not check, f"kubectl {args}: {done.stderr}"
        return done.stdout if check else done

    def kubeconfig_for(self, user, groups=(), *, namespace="default"):
        """A user with a client certificate, and no rights until `grant` gives some."""
        cert, key = self.authority.issue(user, groups=groups)
        return self.write_kubeconfig(
            {"client-certificate": str(cert), "client-key": str(key)}, namespace=namespace
        )

    def write_kubeconfig(self, user, cluster=None, *, namespace="default"):
        """The path of a new kubeconfig with this `user` stanza, and these changes to the cluster's."""
        cluster = {"server": self.server, "certificate-authority": str(self.authority.cert)} | (cluster or {})
        return write_kubeconfig(self.folder / f"kubeconfig-{secrets.token_hex(4)}", cluster, user, namespace)

    def _new_client(self):
        return httpx.Client(
            base_url=self.server,
            verify=ssl.create_default_context(cafile=self.authority.cert),
            headers={"Authorization": f"Bearer {self.token}"},
            timeout=90,
            trust_env=False,
        )

    def _run(self, name, *flags):
        self._processes[name] = Process([tool(name), *flags], self.folder / f"{name}.log")
        return self._processes[name]

    def _end(self, *names):
        for name in names:
            if name in self._processes:
                self._processes.pop(name).stop()


def write_kubeconfig(path, cluster, user, namespace="default"):
    """Returns the path as a string. Its one context is `lab`."""
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": namespace}}],
    }
    path.touch(0o600)
    path.write_text(json.dumps(config))
    return str(path)
