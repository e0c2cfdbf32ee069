"""Checks of the GPU nodes, their GPUs, and the NVIDIA components that run on them."""

import re
from collections.abc import Iterator, Sequence
from shlex import quote

from gputop.advice.nvenc import driver_of, nvenc_cap, seen_without_encoding
from gputop.deviceplugin.install import PluginInstall, install_on, is_plugin_pod, other_manager, version_of
from gputop.model.finding import Finding, error, info, skipped, warning
from gputop.model.fleet import Fleet, NodeView
from gputop.model.hardware import replica_guideline, short_model
from gputop.model.inventory import driver_changing
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.scheduling import Taint
from gputop.model.settings import Settings
from gputop.model.sharing.mode_table import SharingMode
from gputop.util.text import name_list, plural

_NVIDIA_COMPONENTS = re.compile(
    r"nvidia-(device-plugin|driver|container-toolkit|dcgm|mig-manager|\w+-validator)|gpu-operator"
    r"|gpu-feature-discovery|dcgm-exporter"
)
_FIRST_SHARING_PLUGIN = (0, 12)


def check_nodes(fleet: Fleet, installs: Sequence[PluginInstall], settings: Settings) -> Iterator[Finding]:
    yield from _check_component_pods(fleet, installs)
    yield from _check_drivers(fleet)
    yield from _check_taints(fleet)
    for install in installs:
        yield from _check_install(install)
    plugins_seen = any(map(is_plugin_pod, fleet.all_pods()))
    for view in fleet.nodes:
        yield from _check_health(view)
        yield from _check_admission(view)
        yield from _check_gpu_modes(view)
        yield from _check_sizing(view, settings)
        yield from _check_plugin_pod(view, install_on(view, installs), plugins_seen)
    if unread := [view.name for view in fleet.nodes if _modes_unknown(view)]:
        why = f"it needs readings from the node exporter, which are missing for {name_list(unread)}"
        yield skipped("modes", "persistence mode, compute mode and the kubelet's ids", why)


def _modes_unknown(view: NodeView) -> bool:
    return view.inventory.sharing.traits.has_host_driver and all(
        gpu.compute_mode is None for gpu in view.gpus
    )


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
        if any(status.container_id for status in pod.all_statuses())
        else "describe pod"
    )
    return f"kubectl -n {quote(pod.namespace)} {verb} {quote(pod.name)}"


def _check_component_pods(fleet: Fleet, installs: Sequence[PluginInstall]) -> Iterator[Finding]:
    pods = [pod for pod in fleet.all_pods() if _NVIDIA_COMPONENTS.search(pod.name) or is_plugin_pod(pod)]
    if not pods and not (installs and fleet.pods_complete):
        yield skipped("pods", "the operator's and the plugin's pods", "none of them is visible")
    running = [
        pod
        for pod in pods
        if is_plugin_pod(pod) and pod.status.phase == "Running" and not _unhealthy_reason(pod)
    ]
    if running and fleet.other_nodes and not fleet.nodes:
        message = (
            "The device plugin is running, but no node advertises a GPU. Either the driver is not loaded, or "
            "the pod does not run under NVIDIA's container runtime."
        )
        yield error("capacity", f"pod {running[0].key}", message, logs_of(running[0]))
    for pod, reason in unhealthy_pods(pods):
        view = fleet.by_name.get(pod.spec.node_name)
        transient = bool(view and view.node and driver_changing(view.node))
        where = f" on {pod.spec.node_name}" if pod.spec.node_name else ""
        message = f"It is unhealthy{where}: {reason}."
        if transient:
            message += " The driver is being changed."
        report = warning if transient else error
        yield report("pods", f"pod {pod.key}", message, logs_of(pod))


def _check_install(install: PluginInstall) -> Iterator[Finding]:
    if install.state not in ("", "ready"):
        fix = install.command("logs deployment/gpu-operator")
        yield error("operator", install.title, f"Its state is {install.state}.", fix)
    version = version_of(install.image)
    if version and "device-plugin" in install.image and version < _FIRST_SHARING_PLUGIN:
        fix = install.command(
            f"set image daemonset/{quote(install.daemonset)} {quote(install.container)}=IMAGE"
        )
        message = f"It runs {install.image}, and sharing needs v0.12.0 or later."
        report = error if install.config_map else warning
        yield report("plugin-version", install.title, message, fix)


def _check_plugin_pod(view: NodeView, install: PluginInstall | None, plugins_seen: bool) -> Iterator[Finding]:
    """Check that exactly one device plugin runs on the node."""
    if view.node is None or install is None or other_manager(view) or driver_changing(view.node):
        return
    subject = f"node {view.name}"
    plugins = [pod for pod in view.pods if is_plugin_pod(pod) and not pod.finished]
    if len({pod.workload for pod in plugins}) > 1:
        message = f"Two device plugins compete for its GPUs: {name_list(pod.key for pod in plugins)}."
        yield error("pods", subject, message, "kubectl get daemonsets -A  # and remove one")
    if plugins or not view.pods_complete:
        return
    untolerated = [
        taint
        for taint in _lasting_taints(view)
        if install.tolerations is not None
        and not any(toleration.tolerates(taint) for toleration in install.tolerations)
    ]
    if untolerated:
        message = f"The device plugin does not tolerate its taint {untolerated[0]}, and so has no pod there."
        fix = install.command(f"edit daemonset {quote(install.daemonset)}  # add the toleration")
        if install.by_operator:
            tolerated = [toleration.key for toleration in install.tolerations or ()]
            keys = dict.fromkeys(("nvidia.com/gpu", *tolerated, untolerated[0].key))
            wanted = [
                {"key": key, "operator": "Exists"} for key in keys if not key.startswith("node.kubernetes")
            ]
            fix = install.patch_policy({"daemonsets": {"tolerations": wanted}})
        yield error("toleration", subject, message, fix)
    # An --objects file may omit the plugin's namespace. Then no node has a plugin pod, yet all have slices.
    elif plugins_seen or not (view.slices and view.slices.allocatable):
        fix = install.command(f"describe daemonset {quote(install.daemonset)}")
        yield error("pods", subject, "No device plugin pod runs on it.", fix)


def _lasting_taints(view: NodeView) -> list[Taint]:
    """Return the node's taints that block scheduling, except those that Kubernetes sets itself."""
    taints = view.node.spec.taints if view.node else ()
    return [
        taint
        for taint in taints
        if taint.effect != "PreferNoSchedule" and not taint.key.startswith("node.kubernetes.io/")
    ]


def _check_taints(fleet: Fleet) -> Iterator[Finding]:
    if untainted := [view.name for view in fleet.nodes if view.node and not _lasting_taints(view)]:
        # Where every node has a GPU, other pods have nowhere else to go.
        report = warning if fleet.other_nodes else info
        message = "Without a GPU taint, pods that need no GPU can use up the node's CPU and memory."
        fix = f"kubectl taint node {' '.join(map(quote, untainted))} nvidia.com/gpu=present:NoSchedule"
        yield report("taint", f"node {name_list(untainted)}", message, f"{fix}  # once GPU pods tolerate it")


def _check_drivers(fleet: Fleet) -> Iterator[Finding]:
    nodes: dict[str, list[str]] = {}
    for view in fleet.nodes:
        if version := driver_of(view):
            nodes.setdefault(version, []).append(view.name)
    if len(nodes) > 1:
        versions = "; ".join(f"{version} on {name_list(names)}" for version, names in sorted(nodes.items()))
        outlier = min(nodes.values(), key=len)[0]
        fix = f"gputop drain {quote(outlier)} --ignore-daemonsets  # then change its driver"
        yield warning("driver", "driver versions", f"They differ: {versions}.", fix)
    elif fleet.nodes and not nodes:
        yield skipped("driver", "driver versions", "no label or reading gives a driver version")


def _check_health(view: NodeView) -> Iterator[Finding]:
    subject, name = f"node {view.name}", quote(view.name)
    drain = f"gputop drain {name} --ignore-daemonsets  # then reset the GPU, or reboot"
    if view.node and not view.node.ready:
        yield error("node", subject, "It is not Ready.", f"kubectl describe node {name}")
    elif view.node and not driver_changing(view.node):
        for resource, count in view.resources.items():
            if count.allocatable < count.capacity:
                held = f", and pods hold {count.used}" if (count.used or 0) > count.allocatable else ""
                message = (
                    f"{count.capacity - count.allocatable} of its {count.capacity} {resource} are "
                    f"unhealthy{held}. The device plugin may mark only one slice of a faulty GPU unhealthy "
                    "and keep advertising the rest."
                )
                yield error("unhealthy", subject, message, drain)
    for gpu in view.gpus:
        # A GPU whose only symptom is unhealthy slices was reported above.
        if (gpu.suspect or not gpu.up) and (gpu.xids or not gpu.slices.get("unhealthy") or not view.node):
            message = f"{gpu.title} is faulty: {gpu.suspect or gpu.error or 'lost'}."
            if gpu.pods:
                message += f" Pods on it: {name_list((use.key for use in gpu.pods), 12)}."
            yield error("card", subject, message, drain)
    if view.gpus and len(view.gpus) < (view.inventory.cards or 0):
        message = f"Only {len(view.gpus)} of its {view.inventory.cards} GPUs are detected."
        yield error("card", subject, message, f"nvidia-smi -L; dmesg | grep NVRM  # on {view.name}")
    if len(models := sorted({short_model(gpu.model) for gpu in view.gpus if gpu.model})) > 1:
        message = (
            f"It has different GPU models ({', '.join(models)}). They share one resource name, and the "
            "node's labels describe only one of them."
        )
        yield warning(
            "mixed-models",
            subject,
            message,
            f"gputop drain {name} --ignore-daemonsets  # then keep one GPU model per node",
        )
    if (manager := other_manager(view)) and view.node:
        yield info(
            "chain", subject, f"Its GPUs are managed by {manager}, so no device plugin config applies."
        )


def _check_admission(view: NodeView) -> Iterator[Finding]:
    """Report the GPU pods that the kubelet rejected, with one finding per cause."""
    causes: dict[str, list[Pod]] = {}
    for pod in view.pods:
        if pod.wants_gpu and pod.rejected:
            causes.setdefault(re.sub(r"\d+", "N", pod.status.message) or pod.status.reason, []).append(pod)
    for pods in causes.values():
        status, unowned = pods[0].status, [pod.key for pod in pods if pod.metadata.controller is None]
        message = (
            f"Its kubelet rejected {plural(len(pods), 'pod')} at admission "
            f"({name_list(pod.key for pod in pods)}): "
            f"{status.reason}, {status.message[:300].rstrip('.') or 'no message'}."
        )
        if unowned:
            message += f" No controller will replace {name_list(unowned)}."
        selector = quote(f"spec.nodeName={view.name},status.phase=Failed")
        namespaces = sorted({pod.namespace for pod in pods})
        fix = "; ".join(
            f"kubectl -n {quote(namespace)} delete pods --field-selector {selector}"
            for namespace in namespaces
        )
        yield warning("admission", f"node {view.name}", message, fix)


def _check_gpu_modes(view: NodeView) -> Iterator[Finding]:
    """Check the persistence mode and the compute mode of each GPU."""
    subject, where = f"node {view.name}", f"  # on {view.name}"
    if off := [gpu.title for gpu in view.gpus if gpu.persistence_mode is False]:
        message = (
            f"Persistence mode is off on {name_list(off)}, so the driver has to initialise again after its "
            "last client exits."
        )
        yield warning("persistence", subject, message, "nvidia-smi -pm 1" + where)
    for gpu in view.gpus:
        fix = f"nvidia-smi -i {quote(gpu.uuid)} -c DEFAULT{where}"
        if gpu.compute_mode == "prohibited":
            yield error(
                "compute-mode",
                subject,
                f"The compute mode of {gpu.title} is prohibited, so no CUDA process can run.",
                fix,
            )
        elif gpu.compute_mode == "exclusive" and gpu.sharing is SharingMode.TIME_SLICING:
            message = (
                f"The compute mode of {gpu.title} is exclusive, so only one CUDA process can run, however "
                "many slices it has."
            )
            yield error("compute-mode", subject, message, fix)


def _check_sizing(view: NodeView, settings: Settings) -> Iterator[Finding]:
    """Check the replica count against the model's guideline and the NVENC session cap."""
    inventory, subject = view.inventory, f"node {view.name}"
    if inventory.sharing.traits.managed_by or inventory.sharing.traits.uses_mig:
        return
    configurations = {(gpu.model or inventory.model, gpu.replicas or inventory.replicas) for gpu in view.gpus}
    for model, replicas in sorted(configurations, key=str) or [(inventory.model, inventory.replicas)]:
        if (guideline := replica_guideline(model)) and replicas and replicas > guideline[1]:
            message = (
                f"It has {replicas} replicas per {short_model(model)}; the guideline is at most "
                f"{guideline[1]}."
            )
            yield warning("guideline", subject, message, "gputop advise -o yaml")
    cap = nvenc_cap(view, settings.thresholds)
    if cap and view.slices and view.slices.capacity > cap:
        quiet = seen_without_encoding(view)
        effect = "No pod is encoding now." if quiet else "Further sessions fail with 'out of memory'."
        message = (
            f"It advertises {view.slices.capacity} slices, but its driver allows {cap} NVENC sessions across "
            f"all its GPUs. {effect}"
        )
        report = info if quiet else warning
        yield report("nvenc", subject, message, "gputop advise -o yaml")
