"""How to give gputop's node exporter the driver's library, by the way that the cluster injects it."""

from collections.abc import Sequence
from shlex import quote

from gputop.advice.doctor.install_command import move_command, upgrade_command
from gputop.advice.doctor.specs import ClusterSpecs
from gputop.deviceplugin.install import is_plugin_pod
from gputop.feeds.discovery import exporter_port
from gputop.model.fleet import NodeView
from gputop.model.k8s.objects import Pod

_NRI_ANNOTATION = "nvidia.cdi.k8s.io/"


def _asks_nri(pod: Pod) -> bool:
    return any(key.startswith(_NRI_ANNOTATION) for key in pod.metadata.annotations)


def nri_namespaces(specs: ClusterSpecs, pods: Sequence[Pod]) -> list[str] | None:
    """Return the namespaces whose pods get the driver from the GPU Operator's NRI plugin.

    The operator's own comes first. The list is empty if they are unknown, and None if the plugin is off.
    """
    asking = [pod for pod in pods if _asks_nri(pod)]
    if not (specs.policy.spec.cdi.nri_plugin_enabled if specs.policy else asking):
        return None
    operands = (pod.namespace for pod in asking if not exporter_port(pod))
    own = (specs.policy.status.namespace if specs.policy else "") or next(operands, "")
    further = specs.toolkit_variable("NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES").replace(",", " ").split()
    return [own, *further] if own else []


def driver_access_fix(view: NodeView, exporter: Pod | None, specs: ClusterSpecs) -> str:
    """Return the next thing to try for an exporter that cannot read the driver."""
    if (namespaces := nri_namespaces(specs, view.pods)) is not None:
        return _nri_fix(exporter, namespaces)
    if any(pod.monitors_gpus and not exporter_port(pod) for pod in view.pods):
        if exporter and exporter.monitors_gpus:
            return f"kubectl -n {quote(exporter.namespace)} describe resourceclaims"
        return f"{upgrade_command(exporter)} --set node.dra=true,node.runtimeClassName=auto"
    plugin_classes = (pod.spec.runtime_class_name for pod in view.pods if is_plugin_pod(pod))
    runtime_class = next(filter(None, plugin_classes), "nvidia")
    if exporter is None or exporter.spec.runtime_class_name != runtime_class:
        return f"{upgrade_command(exporter)} --set {quote(f'node.runtimeClassName={runtime_class}')}"
    return (
        f"{upgrade_command(exporter)} --set node.privileged=true  # if nvidia-smi works on the node: the "
        "container toolkit may ignore NVIDIA_VISIBLE_DEVICES in unprivileged containers"
    )


def _nri_fix(exporter: Pod | None, namespaces: Sequence[str]) -> str:
    """In NRI mode, the GPU Operator has no RuntimeClass, and serves only pods in certain namespaces."""
    values = "--set node.cdi=true,node.runtimeClassName=auto"
    if exporter and namespaces and exporter.namespace not in namespaces:
        return (
            f"{move_command(namespaces[0])} {values}"
            "  # the NRI plugin serves only the GPU Operator's namespace"
        )
    if exporter and _asks_nri(exporter):
        return (
            f"kubectl -n {quote(exporter.namespace)} delete pod {quote(exporter.name)}  # the NRI plugin "
            "adds the driver only when a container is created"
        )
    return f"{upgrade_command(exporter)} {values}  # the release must be in the GPU Operator's namespace"
