"""The `gputop install` command that doctor suggests, aimed at the release that the cluster has."""

from shlex import quote

from gputop.advice.doctor.specs import ClusterSpecs
from gputop.deviceplugin.objects import DaemonSet
from gputop.feeds.discovery import exporter_port
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import KubeObject

INSTALL = "gputop install"
DEFAULT_NAMESPACE = "gputop"
DEFAULT_RELEASE = "gputop"
CHART_LABEL = "app.kubernetes.io/name", "gputop-exporter"
"""The key and the value of the label that every object of the chart has."""
RELEASE_LABEL = "app.kubernetes.io/instance"


def is_from_chart(obj: KubeObject) -> bool:
    return CHART_LABEL in obj.metadata.labels.items()


def release_selector(release: str) -> str:
    """Return the label selector for the objects of one release."""
    return f"{'='.join(CHART_LABEL)},{RELEASE_LABEL}={release}"


def release_of(obj: KubeObject) -> str:
    """Return an object's Helm release. As a sidecar by patch, the exporter is in another release's pod."""
    return obj.metadata.labels.get(RELEASE_LABEL, DEFAULT_RELEASE) if is_from_chart(obj) else DEFAULT_RELEASE


def upgrade_command(obj: KubeObject | None) -> str:
    """Return the command that upgrades the release of this pod or DaemonSet, and keeps its values."""
    if obj is None or obj.namespace == DEFAULT_NAMESPACE:
        return INSTALL
    return f"{INSTALL} -n {quote(obj.namespace)}"


def install_command(fleet: Fleet) -> str:
    """Return the command that upgrades the cluster's exporters, or installs them if it has none."""
    return upgrade_command(next((pod for pod in fleet.all_pods() if exporter_port(pod)), None))


def node_daemonset(specs: ClusterSpecs) -> DaemonSet | None:
    """Return the DaemonSet of gputop's node exporters."""
    ours = (each for each in specs.daemonsets if is_from_chart(each) and each.name.endswith("-node"))
    return next(ours, None)


def move_commands(release: str, source: str, target: str, specs: ClusterSpecs) -> str:
    """Return the commands that move a release to another namespace, with its values and its image."""
    old, daemonset = f"{quote(release)} -n {quote(source)}", node_daemonset(specs)
    image = f" --image {quote(daemonset.containers[0].image)}" if daemonset and daemonset.containers else ""
    return (
        f"helm get values {old} -o yaml > gputop-values.yaml && helm uninstall {old} && "
        f"{INSTALL} -n {quote(target)} --release {quote(release)} -f gputop-values.yaml{image}"
    )
