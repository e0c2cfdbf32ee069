"""The DaemonSets and the ClusterPolicy, as doctor's checks of nodes use them."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop.deviceplugin.discover import InstallObjects
from gputop.deviceplugin.install import PluginInstall
from gputop.deviceplugin.objects import ClusterPolicy, DaemonSet, variables_of


class ClusterSpecs(NamedTuple):
    """The DaemonSets and the ClusterPolicy in force. Those that cannot be read are left out."""

    daemonsets: Sequence[DaemonSet] = ()
    policy: ClusterPolicy | None = None

    def daemonsets_of(self, installs: Sequence[PluginInstall]) -> list[DaemonSet]:
        """Return the DaemonSets of these device plugin installs."""
        keys = {(install.namespace, install.daemonset) for install in installs}
        return [daemonset for daemonset in self.daemonsets if (daemonset.namespace, daemonset.name) in keys]

    def toolkit_daemonsets(self) -> list[DaemonSet]:
        return [daemonset for daemonset in self.daemonsets if "nvidia-container-toolkit" in daemonset.name]

    def toolkit_variable(self, name: str) -> str:
        """Return an environment variable of NVIDIA's container toolkit. It is empty if it is not set."""
        if self.policy and (value := variables_of(self.policy.spec.toolkit.env or ()).get(name)):
            return value
        containers = (container for each in self.toolkit_daemonsets() for container in each.containers)
        return next(filter(None, (container.variable(name) for container in containers)), "")


NO_SPECS = ClusterSpecs()


def specs_of(objects: InstallObjects) -> ClusterSpecs:
    obeyed = (policy for policy in objects.policies.items if policy.status.state != "ignored")
    return ClusterSpecs(objects.daemonsets.items, next(obeyed, None))
