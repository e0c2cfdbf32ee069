"""Checks that each GPU node advertises its GPUs, through exactly one device plugin."""

from collections.abc import Iterator, Sequence
from shlex import quote

from gputop.advice.doctor.no_gpu import has_own_finding, no_gpu_finding, only_tainted_finding
from gputop.advice.doctor.specs import ClusterSpecs
from gputop.advice.silent_nodes import has_unadvertised_gpus
from gputop.deviceplugin.install import PluginInstall, install_on, is_plugin_pod, other_manager, plugin_pods
from gputop.model.finding import Finding, error, info, warning
from gputop.model.fleet import Fleet, NodeView
from gputop.model.gpu_marks import (
    STARTUP_SECONDS,
    nvidia_mark,
    ships_device_plugin,
    startup_age,
)
from gputop.model.inventory import driver_changing, offers_gpus, unknown_gpu_resources
from gputop.model.k8s.controller_taints import names_a_state, removed_by
from gputop.model.k8s.objects import Node
from gputop.model.k8s.scheduling import Taint
from gputop.model.operator_state import turned_off_by
from gputop.util.text import name_list
from gputop.util.units import format_duration


def _has_slices(view: NodeView) -> bool:
    return any(count.allocatable for count in view.resources.values())


def _untolerated(install: PluginInstall, taints: Sequence[Taint]) -> list[Taint]:
    if install.tolerations is None:
        return []
    return [taint for taint in taints if not taint.is_tolerated_by(install.tolerations)]


class PluginCoverage:
    """Which device plugin serves which node, and the findings where none does."""

    def __init__(self, fleet: Fleet, installs: Sequence[PluginInstall], specs: ClusterSpecs) -> None:
        self._fleet = fleet
        self._installs = installs
        self._daemonsets = specs.daemonsets_of(installs)
        self._plugins_seen = any(map(is_plugin_pod, fleet.all_pods()))

    def config_applies(self, view: NodeView) -> bool:
        """False if the node runs a plugin of its own or is turned off, so no install's profile is for it."""
        return not (self._has_own_plugin(view) or (turned_off_by(view.labels) and not plugin_pods(view)))

    def _is_left_out(self, node: Node) -> bool:
        """True if every install's DaemonSet is known, and none selects the node."""
        return len(self._daemonsets) >= len(self._installs) > 0 and not any(
            daemonset.selects(node) for daemonset in self._daemonsets
        )

    def _has_own_plugin(self, view: NodeView) -> bool:
        """True if the node's device plugin is none of the installs', such as one that runs on the host."""
        if view.node is None or other_manager(view) or driver_changing(view.node) or plugin_pods(view):
            return False
        left_out = self._is_left_out(view.node) or bool(turned_off_by(view.labels))
        if ships_device_plugin(view.node):
            return left_out or not self._installs or (view.pods_complete and _has_slices(view))
        return left_out and _has_slices(view)

    def check_node(self, view: NodeView, taints: Sequence[Taint]) -> Iterator[Finding]:
        """Check that the node advertises GPUs, through one plugin. `taints` are those that it will keep."""
        node, subject = view.node, f"node {view.name}"
        if node is None or view.sharing.traits.managed_by or driver_changing(node):
            return
        if (label := turned_off_by(view.labels)) and not _has_slices(view) and not ships_device_plugin(node):
            message = f"The label {label} turns off the GPU Operator's device plugin, so it offers no GPU."
            yield info("capacity", subject, message)
            return
        has_own_plugin = self._has_own_plugin(view)
        about_pod = [] if has_own_plugin else list(self._check_plugin_pod(view, node, taints))
        if not offers_gpus(node):
            yield from self._check_no_gpu(view, node, about_pod)
        elif not has_own_plugin:
            yield from about_pod
        elif _has_slices(view):
            message = (
                "It advertises GPUs without a device plugin pod, so its plugin runs on the host or under "
                "another name. No ConfigMap that gputop found applies to it."
            )
            yield info("chain", subject, message)

    def _why_no_gpu_is_expected(self, view: NodeView, node: Node) -> str:
        if removed_by(node):
            return "It advertises no GPU, and is being removed."
        if startup_age(node, self._fleet.now) is not None:
            return (
                "It advertises no GPU yet, and may still be starting: it joined or became Ready less than "
                f"{format_duration(STARTUP_SECONDS)} ago."
            )
        if unknown := unknown_gpu_resources(node):
            return f"It advertises {name_list(unknown)}, which gputop does not count as GPU slices."
        return ""

    def _check_no_gpu(self, view: NodeView, node: Node, about_pod: Sequence[Finding]) -> Iterator[Finding]:
        """Report a node that advertises no GPU. `about_pod` are the findings about its plugin's pod."""
        if excuse := self._why_no_gpu_is_expected(view, node):
            yield info("capacity", f"node {view.name}", excuse)
            return
        is_seen_to_have_gpus = has_unadvertised_gpus(node) or view.gpus or view.gpu_pods
        if not is_seen_to_have_gpus and nvidia_mark(node):
            yield only_tainted_finding(view, node)
            return
        yield from about_pod
        is_served = self.config_applies(view) and not other_manager(view)
        install = install_on(view, self._installs) if is_served else None
        if not has_own_finding(view, node, install):
            excluding = self._daemonsets[0] if self._is_left_out(node) else None
            lacks_pod = bool(about_pod) and not plugin_pods(view)
            yield no_gpu_finding(view, node, install, excluding, lacks_pod=lacks_pod)

    def _check_plugin_pod(self, view: NodeView, node: Node, taints: Sequence[Taint]) -> Iterator[Finding]:
        """Check that exactly one device plugin runs on the node."""
        install, plugins, subject = install_on(view, self._installs), plugin_pods(view), f"node {view.name}"
        if install is None or other_manager(view):
            return
        if len({pod.workload for pod in plugins}) > 1:
            message = f"Two device plugins compete for its GPUs: {name_list(pod.key for pod in plugins)}."
            yield error("pods", subject, message, "kubectl get daemonsets -A  # and remove one")
        if plugins or not view.pods_complete or self._is_left_out(node) or removed_by(node):
            return
        if untolerated := [taint for taint in _untolerated(install, taints) if not names_a_state(taint)]:
            message = (
                f"The device plugin does not tolerate its taint {untolerated[0]}, and so has no pod there."
            )
            report = warning if _has_slices(view) else error
            yield report("toleration", subject, message, _toleration_fix(install, untolerated[0]))
        # An --objects file may omit the plugin's namespace. Then nodes have slices, but no plugin pod.
        elif self._plugins_seen or not _has_slices(view):
            fix = install.command(f"describe daemonset {quote(install.daemonset)}")
            message = "No device plugin pod runs on it."
            for taint in _untolerated(install, node.spec.taints):
                if taint.effect != "PreferNoSchedule" and not taint.key.startswith("node.kubernetes.io/"):
                    message += f" The taint {taint} keeps it off until the controller that set it removes it."
            yield error("pods", subject, message, fix)

    def awaits_plugin(self, view: NodeView) -> bool:
        """True if the node needs one of the installs to advertise its GPUs, and has no pod of any."""
        return (
            view.node is not None
            and not (offers_gpus(view.node) or other_manager(view) or plugin_pods(view))
            and not unknown_gpu_resources(view.node)
            and self.config_applies(view)
        )


def _toleration_fix(install: PluginInstall, taint: Taint) -> str:
    if not install.by_operator:
        return install.command(f"edit daemonset {quote(install.daemonset)}  # add the toleration")
    tolerated = [toleration.key for toleration in install.tolerations or ()]
    keys = dict.fromkeys(("nvidia.com/gpu", *tolerated, taint.key))
    wanted = [{"key": key, "operator": "Exists"} for key in keys if not key.startswith("node.kubernetes")]
    return install.patch_policy({"daemonsets": {"tolerations": wanted}})
