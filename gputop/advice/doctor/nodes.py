"""Checks of the nodes, their cards, and the pods that serve them."""

import re
from collections.abc import Iterator, Sequence
from shlex import quote

from gputop.advice.encoders import driver_of, nvenc_cap, seen_without_encoding
from gputop.deviceplugin.install import PluginInstall, install_on, is_plugin_pod, other_manager
from gputop.model.finding import Finding, error, info, skipped, warning
from gputop.model.fleet import Fleet, NodeView
from gputop.model.hardware import replica_guideline, short_model
from gputop.model.inventory import driver_changing
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.scheduling import Taint
from gputop.model.settings import Settings
from gputop.model.sharing.modes import SharingMode
from gputop.util.text import name_list, plural

_SERVERS = re.compile(
    r"nvidia-(device-plugin|driver|container-toolkit|dcgm|mig-manager|\w+-validator)|gpu-operator"
    r"|gpu-feature-discovery|dcgm-exporter"
)
_FIRST_SHARING_PLUGIN = (0, 12)


def check_nodes(fleet: Fleet, installs: Sequence[PluginInstall], settings: Settings) -> Iterator[Finding]:
    yield from _serving_pods(fleet, installs)
    yield from _drivers(fleet)
    yield from _taints(fleet)
    for install in installs:
        yield from _install(install)
    plugins_seen = any(map(is_plugin_pod, fleet.all_pods()))
    for view in fleet.nodes:
        yield from _health(view)
        yield from _admission(view)
        yield from _modes(view)
        yield from _sizing(view, settings)
        yield from _plugin_pod(view, install_on(view, installs), plugins_seen)
    if unread := [view.name for view in fleet.nodes if _modes_unknown(view)]:
        why = f"they take the gputop exporter's readings, which are missing for {name_list(unread)}"
        yield skipped("modes", "persistence mode, compute mode and the kubelet's ids", why)


def _modes_unknown(view: NodeView) -> bool:
    return view.inventory.sharing.traits.has_host_driver and all(
        gpu.compute_mode is None for gpu in view.gpus
    )


def unhealthy_pods(pods: Sequence[Pod]) -> Iterator[tuple[Pod, str]]:
    """The pods that should serve and do not, with the cause. One that failed and was replaced is history."""

    def post(pod: Pod) -> tuple[object, ...]:
        return pod.namespace, pod.workload, pod.workload[0] == "DaemonSet" and pod.spec.node_name

    filled = {post(pod) for pod in pods if not pod.finished}
    for pod in pods:
        if (trouble := _trouble(pod)) and not (pod.finished and post(pod) in filled):
            yield pod, trouble


def _trouble(pod: Pod) -> str:
    if pod.terminating or pod.status.phase == "Succeeded":
        return ""
    waits = [status.state.waiting.reason for status in pod.all_statuses() if status.state.waiting]
    waits.sort(key=lambda reason: reason == "PodInitializing")
    if waits or pod.status.phase != "Running":
        return next(filter(None, (*waits, pod.status.reason, pod.status.phase)), "not started")
    return "not Ready" if pod.condition("Ready") and not pod.ready else ""


def logs_of(pod: Pod) -> str:
    verb = (
        "logs --all-containers" if any(each.container_id for each in pod.all_statuses()) else "describe pod"
    )
    return f"kubectl -n {quote(pod.namespace)} {verb} {quote(pod.name)}"


def _serving_pods(fleet: Fleet, installs: Sequence[PluginInstall]) -> Iterator[Finding]:
    pods = [pod for pod in fleet.all_pods() if _SERVERS.search(pod.name) or is_plugin_pod(pod)]
    if not pods and not (installs and fleet.pods_complete):
        yield skipped("pods", "the operator's and the plugin's pods", "none of them can be seen")
    running = [
        pod for pod in pods if is_plugin_pod(pod) and pod.status.phase == "Running" and not _trouble(pod)
    ]
    if running and fleet.other_nodes and not fleet.nodes:
        message = (
            "The device plugin runs, but no node offers a GPU. It finds no card where the driver is not "
            "loaded, or where the pod does not run under NVIDIA's container runtime."
        )
        yield error("capacity", f"pod {running[0].key}", message, logs_of(running[0]))
    for pod, trouble in unhealthy_pods(pods):
        view = fleet.by_name.get(pod.spec.node_name)
        passing = bool(view and view.node and driver_changing(view.node))
        where = f" on {pod.spec.node_name}" if pod.spec.node_name else ""
        message = f"It is not serving{where}: {trouble}." + (
            " The driver is being changed." if passing else ""
        )
        yield (warning if passing else error)("pods", f"pod {pod.key}", message, logs_of(pod))


def _install(install: PluginInstall) -> Iterator[Finding]:
    if install.state not in ("", "ready"):
        fix = install.command("logs deployment/gpu-operator")
        yield error("operator", install.title, f"Its state is {install.state}.", fix)
    version = re.search(r":v?(\d{1,4})\.(\d{1,4})\.", install.image)
    if (
        version
        and "device-plugin" in install.image
        and (int(version[1]), int(version[2])) < _FIRST_SHARING_PLUGIN
    ):
        fix = install.command(
            f"set image daemonset/{quote(install.daemonset)} {quote(install.container)}=IMAGE"
        )
        message = f"It runs {install.image}, and sharing needs v0.12.0 or later."
        yield (error if install.config_map else warning)("plugin-version", install.title, message, fix)


def _plugin_pod(view: NodeView, install: PluginInstall | None, plugins_seen: bool) -> Iterator[Finding]:
    if view.node is None or install is None or other_manager(view) or driver_changing(view.node):
        return
    subject, plugins = (
        f"node {view.name}",
        [pod for pod in view.pods if is_plugin_pod(pod) and not pod.finished],
    )
    if len({pod.workload for pod in plugins}) > 1:
        message = f"Two device plugins compete for its cards: {name_list(pod.key for pod in plugins)}."
        yield error("pods", subject, message, "kubectl get daemonsets -A  # and remove one")
    if plugins or not view.pods_complete:
        return
    barring = [
        taint
        for taint in _lasting_taints(view)
        if install.tolerations is not None and not any(one.tolerates(taint) for one in install.tolerations)
    ]
    if barring:
        message = f"The device plugin does not tolerate its taint {barring[0]}, and so has no pod there."
        fix = install.command(f"edit daemonset {quote(install.daemonset)}  # add the toleration")
        if install.by_operator:
            keys = dict.fromkeys(
                ("nvidia.com/gpu", *(one.key for one in install.tolerations or ()), barring[0].key)
            )
            wanted = [
                {"key": key, "operator": "Exists"} for key in keys if not key.startswith("node.kubernetes")
            ]
            fix = install.patch_policy({"daemonsets": {"tolerations": wanted}})
        yield error("toleration", subject, message, fix)
    # A file may leave out the plugin's namespace; then no node shows a pod, and each has its slices.
    elif plugins_seen or not (view.slices and view.slices.allocatable):
        fix = install.command(f"describe daemonset {quote(install.daemonset)}")
        yield error("pods", subject, "No device plugin pod runs on it.", fix)


def _lasting_taints(view: NodeView) -> list[Taint]:
    taints = view.node.spec.taints if view.node else ()
    return [
        one
        for one in taints
        if one.effect != "PreferNoSchedule" and not one.key.startswith("node.kubernetes.io/")
    ]


def _taints(fleet: Fleet) -> Iterator[Finding]:
    if bare := [view.name for view in fleet.nodes if view.node and not _lasting_taints(view)]:
        # Where every node has a GPU, other pods have nowhere else to go.
        report = warning if fleet.other_nodes else info
        message = "With no GPU taint, pods that need no GPU can take up the CPU and memory there."
        fix = f"kubectl taint node {' '.join(map(quote, bare))} nvidia.com/gpu=present:NoSchedule"
        yield report("taint", f"node {name_list(bare)}", message, f"{fix}  # once GPU pods tolerate it")


def _drivers(fleet: Fleet) -> Iterator[Finding]:
    nodes: dict[str, list[str]] = {}
    for view in fleet.nodes:
        if version := driver_of(view):
            nodes.setdefault(version, []).append(view.name)
    if len(nodes) > 1:
        said = "; ".join(f"{version} on {name_list(names)}" for version, names in sorted(nodes.items()))
        odd = min(nodes.values(), key=len)[0]
        fix = f"gputop drain {quote(odd)} --ignore-daemonsets  # then change its driver"
        yield warning("driver", "driver versions", f"They differ: {said}.", fix)
    elif fleet.nodes and not nodes:
        yield skipped("driver", "driver versions", "neither labels nor readings give one")


def _health(view: NodeView) -> Iterator[Finding]:
    subject, name = f"node {view.name}", quote(view.name)
    drain = f"gputop drain {name} --ignore-daemonsets  # then reset the card, or reboot"
    if view.node and not view.node.ready:
        yield error("node", subject, "It is not Ready.", f"kubectl describe node {name}")
    elif view.node and not driver_changing(view.node):
        for resource, count in view.resources.items():
            if count.allocatable < count.capacity:
                held = f", and pods hold {count.used}" if (count.used or 0) > count.allocatable else ""
                message = (
                    f"{count.capacity - count.allocatable} of its {count.capacity} {resource} are "
                    f"unhealthy{held}. "
                    "The plugin may take out one slice of a broken card and go on offering the rest."
                )
                yield error("unhealthy", subject, message, drain)
    for gpu in view.gpus:
        # Unhealthy slices alone have been told of above.
        if (gpu.suspect or not gpu.up) and (gpu.xids or not gpu.slices.get("unhealthy") or not view.node):
            message = f"{gpu.title} is unfit for work: {gpu.suspect or gpu.error or 'lost'}."
            message += f" It has {name_list((use.key for use in gpu.pods), 12)}." if gpu.pods else ""
            yield error("card", subject, message, drain)
    if view.gpus and len(view.gpus) < (view.inventory.cards or 0):
        message = f"Only {len(view.gpus)} of its {view.inventory.cards} cards are seen."
        yield error("card", subject, message, f"nvidia-smi -L; dmesg | grep NVRM  # on {view.name}")
    if len(models := sorted({short_model(gpu.model) for gpu in view.gpus if gpu.model})) > 1:
        message = (
            f"It mixes models ({', '.join(models)}). They share one resource name, and the labels "
            "tell of one."
        )
        yield warning(
            "mixed-models",
            subject,
            message,
            f"gputop drain {name} --ignore-daemonsets  # then sort the cards",
        )
    if (manager := other_manager(view)) and view.node:
        yield info("chain", subject, f"Its cards are managed by {manager}, so no plugin config applies.")


def _admission(view: NodeView) -> Iterator[Finding]:
    causes: dict[str, list[Pod]] = {}
    for pod in view.pods:
        if pod.wants_gpu and pod.rejected:
            causes.setdefault(re.sub(r"\d+", "N", pod.status.message) or pod.status.reason, []).append(pod)
    for pods in causes.values():
        status, bare = pods[0].status, [pod.key for pod in pods if pod.metadata.controller is None]
        message = (
            f"Its kubelet rejected {plural(len(pods), 'pod')} at admission "
            f"({name_list(pod.key for pod in pods)}): "
            f"{status.reason}, {status.message[:300].rstrip('.') or 'no message'}."
        ) + (f" No controller will replace {name_list(bare)}." if bare else "")
        selector = quote(f"spec.nodeName={view.name},status.phase=Failed")
        spaces = sorted({pod.namespace for pod in pods})
        fix = "; ".join(
            f"kubectl -n {quote(space)} delete pods --field-selector {selector}" for space in spaces
        )
        yield warning("admission", f"node {view.name}", message, fix)


def _modes(view: NodeView) -> Iterator[Finding]:
    subject, where = f"node {view.name}", f"  # on {view.name}"
    if off := [gpu.title for gpu in view.gpus if gpu.persistence_mode is False]:
        message = (
            f"Persistence mode is off on {name_list(off)}, so the driver starts afresh for each first client."
        )
        yield warning("persistence", subject, message, "nvidia-smi -pm 1" + where)
    for gpu in view.gpus:
        fix = f"nvidia-smi -i {quote(gpu.uuid)} -c DEFAULT{where}"
        if gpu.compute_mode == "prohibited":
            yield error(
                "compute-mode", subject, f"The compute mode of {gpu.title} admits no CUDA process.", fix
            )
        elif gpu.compute_mode == "exclusive" and gpu.sharing is SharingMode.TIME_SLICING:
            message = f"The compute mode of {gpu.title} is exclusive: one CUDA process, whatever its slices."
            yield error("compute-mode", subject, message, fix)


def _sizing(view: NodeView, settings: Settings) -> Iterator[Finding]:
    inventory, subject = view.inventory, f"node {view.name}"
    if inventory.sharing.traits.managed_by or inventory.sharing.traits.uses_mig:
        return
    cards = {(gpu.model or inventory.model, gpu.replicas or inventory.replicas) for gpu in view.gpus}
    for model, replicas in sorted(cards, key=str) or [(inventory.model, inventory.replicas)]:
        if (guideline := replica_guideline(model)) and replicas and replicas > guideline[1]:
            message = (
                f"It has {replicas} replicas of each {short_model(model)}; the guideline is at most "
                f"{guideline[1]}."
            )
            yield warning("guideline", subject, message, "gputop advise -o yaml")
    cap = nvenc_cap(view, settings.thresholds)
    if cap and view.slices and view.slices.capacity > cap:
        quiet = seen_without_encoding(view)
        message = (
            f"It offers {view.slices.capacity} slices, but its driver allows {cap} NVENC sessions on all its "
            "cards together. " + ("No pod encodes now." if quiet else "One more fails as 'out of memory'.")
        )
        yield (info if quiet else warning)("nvenc", subject, message, "gputop advise -o yaml")
