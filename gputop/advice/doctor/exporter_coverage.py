"""Why a GPU node has no readings from gputop's node exporter, and what gives it some."""

from collections.abc import Iterable, Iterator
from shlex import quote
from typing import NamedTuple

from gputop.advice.doctor.components import logs_of
from gputop.advice.doctor.install_command import upgrade_command
from gputop.advice.doctor.node_terms import label_command
from gputop.advice.doctor.specs import ClusterSpecs
from gputop.advice.doctor.vgpu_hosts import install_fix
from gputop.deviceplugin.objects import DaemonSet
from gputop.feeds.discovery import exporter_port, is_cluster_exporter
from gputop.model.chart import is_from_chart
from gputop.model.fleet import NodeView
from gputop.model.inventory import driver_paused
from gputop.model.k8s.controller_taints import untolerated_lasting_taints
from gputop.model.k8s.objects import Pod
from gputop.model.sharing.mode_table import SharingMode


class Uncovered(NamedTuple):
    """Nodes that lack the exporter's readings for one reason."""

    names: list[str]
    cause: str
    """A sentence with a space before it. Empty if gputop is simply not installed, or nothing is known."""
    fix: str


def node_exporters(view: NodeView) -> list[Pod]:
    return [
        pod for pod in view.pods if exporter_port(pod) and not is_cluster_exporter(pod) and not pod.finished
    ]


def explain_uncovered(views: Iterable[NodeView], specs: ClusterSpecs, install: str) -> Iterator[Uncovered]:
    """Group the nodes by cause. `install` is the command that installs or upgrades gputop."""
    ours = (each for each in specs.daemonsets if is_from_chart(each) and each.name.endswith("-node"))
    daemonset = next(ours, None)
    groups: dict[tuple[str, str], list[NodeView]] = {}
    for view in views:
        groups.setdefault(_cause(view, daemonset, install), []).append(view)
    for (cause, fix), group in groups.items():
        if daemonset and not fix:
            fix = label_command(daemonset, [view.node for view in group if view.node])
        yield Uncovered([view.name for view in group], f" {cause}" if cause else "", fix)


def _cause(view: NodeView, daemonset: DaemonSet | None, install: str) -> tuple[str, str]:
    """Return the cause and the fix. The fix is empty if it is to label the node."""
    if view.inventory.sharing == SharingMode.VGPU:
        return "", install_fix(view, install)
    if pods := node_exporters(view):
        return "", logs_of(pods[0])
    if daemonset is None or view.node is None:
        return "", install
    if driver_paused(view.node):
        cause = "The exporter stays away while the GPU Operator changes the driver."
        return cause, f"kubectl get node {quote(view.name)} --show-labels"
    if not daemonset.selects(view.node):
        return f"gputop is installed, but its DaemonSet {daemonset.key} does not select the node.", ""
    if taints := untolerated_lasting_taints(view.node, daemonset.spec.template.spec.tolerations):
        cause = f"gputop is installed, but its DaemonSet does not tolerate the taint {taints[0]}."
        return cause, f"{upgrade_command(daemonset)}  # adds the toleration, or says why not"
    cause = f"DaemonSet {daemonset.key} selects the node, but has no pod there."
    return cause, f"kubectl -n {quote(daemonset.namespace)} describe daemonset {quote(daemonset.name)}"
