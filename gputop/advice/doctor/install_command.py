"""The `gputop install` command that doctor suggests, aimed at the release that the cluster has."""

from shlex import quote

from gputop.feeds.discovery import exporter_port
from gputop.model.chart import DEFAULT_NAMESPACE
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import KubeObject

INSTALL = "gputop install"


def upgrade_command(obj: KubeObject | None) -> str:
    """Return the command that upgrades the release of this pod or DaemonSet, and keeps its values."""
    if obj is None or obj.namespace == DEFAULT_NAMESPACE:
        return INSTALL
    return f"{INSTALL} -n {quote(obj.namespace)}"


def install_command(fleet: Fleet) -> str:
    """Return the command that upgrades the cluster's exporters, or installs them if it has none."""
    return upgrade_command(next((pod for pod in fleet.all_pods() if exporter_port(pod)), None))


def move_command(namespace: str) -> str:
    """Return the command that moves the release to another namespace, with its values and its image."""
    return f"{INSTALL} -n {quote(namespace)} --move"
