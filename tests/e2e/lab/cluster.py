"""The control plane that the real node joins."""

from tests.lab import netns
from tests.lab.controlplane import ControlPlane
from tests.lab.standins import Kubelets

NODE = "real-1"


class _KubeletsOfOtherNodes(Kubelets):
    def _tend(self, pod):
        if pod["spec"]["nodeName"] != NODE:
            super()._tend(pod)


class Cluster(ControlPlane):
    """A `ControlPlane` with every controller, which pods reach at the `kubernetes` Service's address.

    There is no kube-proxy, so the API server itself listens there. Start it inside the network namespace.
    """

    _fixed_port = 443
    _bind_address = "0.0.0.0"
    _controllers = "*"
    _stand_ins = _KubeletsOfOtherNodes

    def __init__(self, folder):
        super().__init__(folder, in_netns=True)
        cert, key = self.authority.issue("kube-apiserver", groups=["system:masters"])
        self._more_apiserver_flags = [
            f"--kubelet-client-certificate={cert}",
            f"--kubelet-client-key={key}",
            "--kubelet-preferred-address-types=InternalIP",
        ]

    def start(self):
        netns.add_local_network("lo:2", netns.API_SERVICE_IP)
        super().start()
        self.run_controllers(True)
        self.add_namespace("default")
