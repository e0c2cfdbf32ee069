"""Checks of the pods and versions of NVIDIA's components: the GPU Operator, the driver and the plugin."""

import re
from collections.abc import Iterator, Sequence
from shlex import quote

from gputop.deviceplugin.install import PluginInstall, is_plugin_pod, version_of
from gputop.model.finding import Finding, error, skipped, warning
from gputop.model.fleet import Fleet
from gputop.model.gpu_marks import lacks_gpu, startup_age
from gputop.model.inventory import driver_changing, is_gpu_node
from gputop.model.k8s.controller_taints import removed_by
from gputop.model.k8s.objects import Node, Pod
from gputop.model.operator_state import failed_changes
from gputop.util.text import name_list

_NVIDIA_COMPONENTS = re.compile(
    r"nvidia-(device-plugin|driver|container-toolkit|dcgm|mig-manager|\w+-validator)|gpu-operator"
    r"|gpu-feature-discovery|dcgm-exporter"
)
_FIRST_SHARING_PLUGIN = (0, 12)
STARTING_REASONS = ("Pending", "ContainerCreating", "PodInitializing", "not Ready")
_POD_START_SECONDS = 300


def unhealthy_pods(pods: Sequence[Pod]) -> Iterator[tuple[Pod, str]]:
    """Yield each unhealthy pod with the reason. A failed pod that has been replaced is left out."""

    def replacement_key(pod: Pod) -> tuple[object, ...]:
        """Return what a pod has in common with its replacement."""
        return pod.namespace, pod.workload, pod.workload[0] == "DaemonSet" and pod.spec.node_name

    live_keys = {replacement_key(pod) for pod in pods if not pod.finished}
    for pod in pods:
        if (reason := _unhealthy_reason(pod)) and not (pod.finished and replacement_key(pod) in live_keys):
            yield pod, reason


def _unhealthy_reason(pod: Pod) -> str:
    """Return why the pod is unhealthy, or an empty string if it is not."""
    if pod.terminating or pod.status.phase == "Succeeded":
        return ""
    waiting_reasons = [status.state.waiting.reason for status in pod.all_statuses() if status.state.waiting]
    waiting_reasons.sort(key=lambda reason: reason == "PodInitializing")
    if waiting_reasons or pod.status.phase != "Running":
        return next(filter(None, (*waiting_reasons, pod.status.reason, pod.status.phase)), "not started")
    return "not Ready" if pod.condition("Ready") and not pod.ready else ""


def logs_of(pod: Pod) -> str:
    """Return the kubectl command that shows the pod's logs, or describes it if no container has started."""
    verb = (
        "logs --all-containers"
        if pod.status.phase == "Running" or any(status.container_id for status in pod.all_statuses())
        else "describe pod"
    )
    return f"kubectl -n {quote(pod.namespace)} {verb} {quote(pod.name)}"


def is_component(pod: Pod) -> bool:
    return bool(_NVIDIA_COMPONENTS.search(pod.name)) or is_plugin_pod(pod)


def check_component_pods(fleet: Fleet, installs: Sequence[PluginInstall]) -> Iterator[Finding]:
    pods = list(filter(is_component, fleet.all_pods()))
    if not pods and not (installs and fleet.pods_complete):
        yield skipped("pods", "the operator's and the plugin's pods", "none of them is visible")
    running = [
        pod
        for pod in pods
        if is_plugin_pod(pod)
        and pod.status.phase == "Running"
        and not _unhealthy_reason(pod)
        # NVIDIA's plain DaemonSet runs on every node, also while the GPU node pools are empty.
        and not _is_on_cpu_node(pod, fleet)
    ]
    if running and fleet.other_nodes and not fleet.nodes:
        message = (
            "The device plugin is running, but no node advertises a GPU. Either the driver is not loaded, or "
            "the pod does not run under NVIDIA's container runtime."
        )
        yield error("capacity", f"pod {running[0].key}", message, logs_of(running[0]))
    for pod, reason in unhealthy_pods(pods):
        where = f" on {pod.spec.node_name}" if pod.spec.node_name else ""
        excuse = _why_harmless(pod, reason, fleet)
        report = warning if excuse else error
        yield report(
            "pods", f"pod {pod.key}", f"It is unhealthy{where}: {reason}. {excuse}".strip(), logs_of(pod)
        )


def _is_on_cpu_node(pod: Pod, fleet: Fleet) -> bool:
    view = fleet.by_name.get(pod.spec.node_name)
    return bool(view and view.node and lacks_gpu(view.node) and not is_gpu_node(view.node))


def _why_harmless(pod: Pod, reason: str, fleet: Fleet) -> str:
    """Return why the pod may just need more time, or is not needed. Empty if nothing suggests that."""
    view, created = fleet.by_name.get(pod.spec.node_name), pod.metadata.creation_timestamp
    if view and view.node and driver_changing(view.node) and not failed_changes(view.labels):
        return "The driver is being changed."
    if view and view.node and removed_by(view.node):
        return "Its node is being removed."
    if (is_plugin_pod(pod) or "dcgm" in pod.name) and _is_on_cpu_node(pod, fleet):
        return "That node has no NVIDIA GPU. Give the DaemonSet a nodeSelector that leaves it out."
    if reason not in STARTING_REASONS:
        return ""
    if view and view.node and startup_age(view.node, fleet.now) is not None:
        return "Its node is still starting."
    is_new = created is not None and abs(fleet.now - created.timestamp()) < _POD_START_SECONDS
    return "It was created moments ago." if is_new else ""


def _is_in_transition(node: Node, now: float) -> bool:
    is_changing = driver_changing(node) and not failed_changes(node.metadata.labels)
    return is_changing or bool(removed_by(node)) or startup_age(node, now) is not None


def check_install(install: PluginInstall, fleet: Fleet) -> Iterator[Finding]:
    if install.state not in ("", "ready"):
        message, fix = f"Its state is {install.state}.", install.command("logs deployment/gpu-operator")
        # A ClusterPolicy is notReady as long as any of its pods is, on any node.
        busy = [view.name for view in fleet.nodes if view.node and _is_in_transition(view.node, fleet.now)]
        if busy and install.state == "notReady":
            message += f" That is expected while nodes start, change or leave: {name_list(busy)}."
            yield warning("operator", install.title, message, fix)
        else:
            yield error("operator", install.title, message, fix)
    version = version_of(install.image)
    if version and "device-plugin" in install.image and version < _FIRST_SHARING_PLUGIN:
        fix = install.command(
            f"set image daemonset/{quote(install.daemonset)} {quote(install.container)}=IMAGE"
        )
        message = f"It runs {install.image}, and sharing needs v0.12.0 or later."
        report = error if install.config_map else warning
        yield report("plugin-version", install.title, message, fix)
