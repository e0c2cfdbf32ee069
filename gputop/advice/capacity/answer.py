"""Computes, per GPU model, how many more sessions fit and how many replicas to configure."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gputop.advice.capacity.gpu_count import GpuCountAdvice, advise_gpu_count, pools_of
from gputop.advice.capacity.headroom import NodeHeadroom, headroom_on
from gputop.advice.capacity.replicas import ReplicaAdvice, advise_replicas
from gputop.advice.capacity.session_size import SessionSize, present_sessions, size_of
from gputop.advice.capacity.waits import may_run, waits_by_group
from gputop.advice.history import WEEK, prometheus_of
from gputop.advice.why.find_workload import kind_named
from gputop.deviceplugin.allocation import policies_of
from gputop.deviceplugin.discover import PluginInstalls, find_installs
from gputop.deviceplugin.install import (
    PluginInstall,
    extra_resource_name,
    install_on,
    on_openshift,
    other_manager,
)
from gputop.deviceplugin.rollout import Rollout, plan_rollout
from gputop.feeds.monitor import Monitor
from gputop.feeds.prometheus.query_groups import collect_warnings
from gputop.feeds.prometheus.session_usage import SessionUsage, past_sessions
from gputop.model.base import Record
from gputop.model.demand import NO_DEMAND, Demand
from gputop.model.fleet import Fleet, NodeView
from gputop.model.hardware import short_model
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.k8s.selector import parse_selector
from gputop.model.settings import Settings
from gputop.plan.fit import Placement
from gputop.util.errors import GputopError, InputError
from gputop.util.text import excerpt, name_list, plural, suggestion
from gputop.util.units import GIB

_DEFAULT_INSTALL = PluginInstall("operator", "gpu-operator", owner="cluster-policy", fallbacks=("empty",))
_DEFAULT_OPENSHIFT_INSTALL = PluginInstall(
    "openshift", "nvidia-gpu-operator", owner="gpu-cluster-policy", fallbacks=("empty",)
)


class CapacityQuery(Record, frozen=True, kw_only=True):
    """The options of `gputop advise`."""

    namespace: str | None = None
    workload: str = ""
    selector: str = ""
    seconds: float = WEEK
    replicas: int | None = None


class NodeLoss(Record, frozen=True, kw_only=True):
    """The capacity left if the largest node fails and its sessions move to other nodes of its GPU model."""

    node: str
    fits: int
    stranded: int
    """The lost node's sessions that would fit nowhere."""


class ModelCapacity(Record, frozen=True, kw_only=True):
    """The spare capacity and the advised replicas for one GPU model."""

    model: str
    session: SessionSize
    free_slices: int | None
    fits: int | None
    """How many more sessions fit on the nodes that can be evaluated. None if no node can."""
    unjudged_slices: int
    """Free slices on the nodes that cannot be evaluated."""
    limit: str
    without_largest: NodeLoss | None
    replicas: ReplicaAdvice
    nodes: tuple[NodeHeadroom, ...]
    gpu_counts: tuple[GpuCountAdvice, ...] = ()
    """The GPUs to add or retire in each pool."""


class CapacityAdvice(Record, frozen=True, kw_only=True):
    """The result of `gputop advise`: totals for the fleet, details per GPU model, and rollout plans."""

    version: int = 1
    demo: bool
    free_slices: int | None
    fits: int | None
    unjudged_slices: int
    without_largest: NodeLoss | None
    models: tuple[ModelCapacity, ...]
    rollouts: tuple[Rollout, ...]
    notes: tuple[str, ...]


async def ask_advice(monitor: Monitor, fleet: Fleet, question: CapacityQuery) -> CapacityAdvice:
    """Read the session history, if there is a Prometheus, and the plugin's installs, then call `advise`."""
    past: list[SessionUsage] = []
    demand, notes = NO_DEMAND, []
    if prometheus := prometheus_of(monitor):
        # Its client is slow to import.
        from gputop.feeds.prometheus.demand import read_demand
        from gputop.feeds.prometheus.usage_history import Period, period_with_data

        try:
            with collect_warnings() as warnings:
                period = await period_with_data(prometheus, Period.ending(fleet.now, question.seconds))
                past = await past_sessions(
                    prometheus, min(max(fleet.now - period.start, 1), question.seconds)
                )
                demand = await read_demand(prometheus, period)
            if warnings:
                notes.append(f"The usage history may be partial, and lack some sessions: {min(warnings)}")
        except GputopError as error:
            notes.append(
                f"The usage history could not be read, so this is based on current readings. {error}"
            )
    installs = await find_installs(monitor.api, fleet)
    advice = advise(fleet, monitor.settings, question, past, installs, notes, demand)
    if prometheus or not any(capacity.session.pods for capacity in advice.models):
        return advice
    hint = "This is based on a single reading, so no GPU is retired. Add --prometheus to use the history."
    return replace(advice, notes=(hint, *advice.notes))


def advise(
    fleet: Fleet,
    settings: Settings,
    question: CapacityQuery,
    past: Sequence[SessionUsage],
    installs: PluginInstalls,
    notes: list[str],
    demand: Demand = NO_DEMAND,
) -> CapacityAdvice:
    """Compute the advice. Sessions are sized from `past` if it covers them, else from current readings."""
    example = _example_pod(fleet, question) if question.workload else None
    namespace = example.namespace if example else question.namespace
    models, exclusions = _by_model(fleet, question, example)
    placement = Placement(fleet, PodDependencies(allocation_policies=policies_of(fleet, installs)))
    capacities, notes = [], [*notes, *exclusions]

    def in_scope(session: SessionUsage) -> bool:
        return namespace in (None, session.namespace) and (
            not example or session.workload == example.workload[1]
        )

    everywhere = list(filter(in_scope, past)) or list(filter(in_scope, present_sessions(fleet.nodes)))
    unused_models = []
    groups = {
        (model, pool): nodes
        for model, views in sorted(models.items())
        for pool, nodes in pools_of(views).items()
    }
    waits = waits_by_group(fleet, groups, demand.waits, [*past, *present_sessions(fleet.nodes)])
    for model, views in sorted(models.items()):
        uuids = {gpu.uuid for view in views for gpu in view.last_gpus}
        sessions = [session for session in past if session.uuid in uuids and in_scope(session)]
        sessions = sessions or list(filter(in_scope, present_sessions(views)))
        if namespace and not example and not sessions and not _has_pod_of(views, namespace):
            unused_models.append(model)
            continue
        # If the workload has not run on this model, assume the size that it has elsewhere.
        size = size_of(sessions or (everywhere if example else []))
        headrooms = [headroom_on(view, size, placement, example, settings.thresholds) for view in views]
        replicas = advise_replicas(model, views, size, settings)
        gpu_counts = tuple(
            advise_gpu_count(nodes, replicas, demand, waits.get(group, ()), fleet.now)
            for group, nodes in groups.items()
            if group[0] == model
        )
        capacities.append(replace(_model_capacity(model, size, headrooms, replicas), gpu_counts=gpu_counts))
    if elsewhere := sorted({wait.pod for wait in waits.get(None, ())}):
        notes.append(f"Some pods waited, but not for these GPUs as far as is known: {name_list(elsewhere)}.")
    if unused_models:
        notes.append(
            f"Excluded because namespace {namespace} has no pod on them: {name_list(unused_models, 10)}."
        )
    counted = [headroom for capacity in capacities for headroom in capacity.nodes]
    notes += [*_uncounted(fleet, counted), *_policy_notes(placement, counted)]
    rollouts = _rollouts(fleet, capacities, question.replicas, installs, notes)
    fits = _sum_known([capacity.fits for capacity in capacities])
    unjudged = sum(capacity.unjudged_slices for capacity in capacities)
    if unjudged and not fits:
        fits = None
    return CapacityAdvice(
        demo=fleet.demo,
        free_slices=_sum_known([capacity.free_slices for capacity in capacities]),
        fits=fits,
        unjudged_slices=unjudged,
        without_largest=None if fits is None else _fleet_loss(capacities, fits),
        models=tuple(capacities),
        rollouts=tuple(rollouts),
        notes=tuple(notes),
    )


def _has_pod_of(views: Sequence[NodeView], namespace: str) -> bool:
    return any(pod.namespace == namespace for view in views for pod in view.gpu_pods)


def _policy_notes(placement: Placement, headrooms: Sequence[NodeHeadroom]) -> Iterator[str]:
    """Name the nodes whose count does not rest on the device plugin's default allocation policy."""
    hosts = [placement.hosts[headroom.name] for headroom in headrooms if headroom.name in placement.hosts]
    if packed := [host.view.name for host in hosts if host.policy == "packed"]:
        yield (
            f"The device plugin's allocation policy is packed on {name_list(packed)}, so a count stops when "
            "the GPU with the most slices in use is full, even if another is empty."
        )
    if unknown := [host.view.name for host in hosts if host.policy == "unknown"]:
        yield (
            f"The device plugin's allocation policy cannot be read for {name_list(unknown)}, so a count is "
            "the lower of those for distributed and packed."
        )


def _uncounted(fleet: Fleet, headrooms: Sequence[NodeHeadroom]) -> Iterator[str]:
    """Describe the slices that the advice does not count."""
    if unusable := [headroom for headroom in headrooms if headroom.closed and headroom.free_slices]:
        count = sum(headroom.free_slices or 0 for headroom in unusable)
        where = name_list(f"{headroom.name} ({headroom.limit})" for headroom in unusable)
        yield f"Not counted as usable: {plural(count, 'free slice')} on {where}."
    extra_names = [
        (headroom.name, extra_resource_name(fleet.by_name[headroom.name])) for headroom in headrooms
    ]
    if extra := [f"{name} on {node}" for node, name in extra_names if name]:
        yield f"Excluded because the node's labels do not account for it: {name_list(extra)}."


def _sum_known(counts: Sequence[int | None]) -> int | None:
    return None if all(count is None for count in counts) else sum(count or 0 for count in counts)


def _is_named(pod: Pod, text: str) -> bool:
    """Whether `[NAMESPACE/][KIND/]NAME` names the pod's workload."""
    kind, name = pod.workload
    *scope, last = text.split("/")
    if scope and kind_named(scope[-1]).lower() == kind.lower() and scope != [pod.namespace]:
        scope.pop()
    return last == name and scope in ([], [pod.namespace])


def _example_pod(fleet: Fleet, question: CapacityQuery) -> Pod:
    """Return the newest GPU pod of the workload."""
    pods = {
        f"{pod.namespace}/{pod.workload[1]}": pod
        for pod in sorted(fleet.all_pods(), key=_created_at)
        if pod.slice_count
    }
    name = question.workload
    keys = [
        key
        for key, pod in pods.items()
        if _is_named(pod, name) and question.namespace in (None, pod.namespace)
    ]
    if len(keys) > 1:
        raise InputError(f"Several workloads have that name: {name_list(keys)}. Write NAMESPACE/NAME.")
    if not keys:
        raise InputError(f"No GPU pod belongs to a workload {excerpt(name)}.{suggestion(name, pods)}")
    if fraction := pods[keys[0]].gpu_fraction:
        raise InputError(
            f"{keys[0]} asks KAI or Run:ai for {fraction}, and advise counts only whole slices. "
            "Leave out --workload, or see `gputop status` for the fractions that are in use."
        )
    return pods[keys[0]]


def _created_at(pod: Pod) -> float:
    created = pod.metadata.creation_timestamp
    return created.timestamp() if created else 0


def _by_model(
    fleet: Fleet, question: CapacityQuery, example: Pod | None
) -> tuple[dict[str, list[NodeView]], list[str]]:
    """Group the nodes by GPU model, and return a note for each kind of node that is excluded.

    Only nodes whose slices are equal parts of a GPU are included.
    """
    selector = parse_selector(question.selector)
    models: dict[str, list[NodeView]] = {}
    excluded: dict[str, list[str]] = {}
    for view in fleet.nodes:
        if not selector.matches(view.labels) or (example and not may_run(example, view)):
            continue
        modes, manager = {view.inventory.sharing, *(gpu.sharing for gpu in view.gpus)}, other_manager(view)
        names = sorted({short_model(gpu.model) for gpu in view.last_gpus if gpu.model})
        if manager not in ("", "GKE"):
            excluded.setdefault(f"their GPUs are managed by {manager}", []).append(view.name)
        elif view.has_fractions:
            excluded.setdefault("KAI or Run:ai shares their GPUs", []).append(view.name)
        elif any(mode.traits.uses_mig for mode in modes):
            excluded.setdefault("their GPUs are partitioned with MIG", []).append(view.name)
        else:
            model = " + ".join(names) or short_model(view.inventory.model) or "unknown model"
            models.setdefault(model, []).append(view)
    notes = [f"Excluded because {why}: {name_list(nodes)}." for why, nodes in excluded.items()]
    if question.selector and not any(selector.matches(view.labels) for view in fleet.nodes):
        raise InputError(f"No GPU node has the labels {excerpt(question.selector)}.")
    return dict(_split_by_memory(models)), notes


def _split_by_memory(models: dict[str, list[NodeView]]) -> Iterator[tuple[str, list[NodeView]]]:
    """Split a model whose GPUs differ in VRAM, such as an A100 of 40 or 80 GB, or an A10 and its vGPU."""
    for model, views in models.items():
        sizes: dict[int, list[NodeView]] = {}
        for view in views:
            totals = [gpu.memory_total_bytes for gpu in view.last_gpus] + [view.inventory.memory_total_bytes]
            sizes.setdefault(round(next(filter(None, totals), 0) / GIB), []).append(view)
        if len(sizes.keys() - {0}) < 2:
            yield model, views
        else:
            yield from ((f"{model} ({size or '?'} GiB)", group) for size, group in sizes.items())


def _model_capacity(
    model: str, size: SessionSize, headrooms: Sequence[NodeHeadroom], replicas: ReplicaAdvice
) -> ModelCapacity:
    fits = _sum_known([headroom.fits for headroom in headrooms])
    unjudged = sum(headroom.free_slices or 0 for headroom in headrooms if headroom.fits is None)
    if unjudged and not fits:
        fits = None
    # The model's limit is the one that makes the most free slices unusable.
    wasted: Counter[str] = Counter()
    for headroom in [headroom for headroom in headrooms if not headroom.closed] or headrooms:
        wasted[headroom.limit] += (headroom.free_slices or 0) - (headroom.fits or 0)
    loss = None
    if all(headroom.fits is not None for headroom in headrooms):
        largest = max(headrooms, key=_session_capacity)
        left = (fits or 0) - _session_capacity(largest)
        loss = NodeLoss(node=largest.name, fits=max(left, 0), stranded=max(-left, 0))
    return ModelCapacity(
        model=model,
        session=size,
        free_slices=_sum_known([headroom.free_slices for headroom in headrooms]),
        fits=fits,
        unjudged_slices=unjudged,
        limit=wasted.most_common(1)[0][0],
        without_largest=loss,
        replicas=replicas,
        nodes=tuple(headrooms),
    )


def _session_capacity(headroom: NodeHeadroom) -> int:
    """Return the node's current sessions plus those that still fit."""
    return (headroom.sessions or 0) + (headroom.fits or 0)


def _fleet_loss(capacities: Sequence[ModelCapacity], fits: int) -> NodeLoss | None:
    """Return what still fits in the whole fleet if its largest node fails."""
    capacity = max(
        (candidate for candidate in capacities if candidate.without_largest),
        key=lambda candidate: max(map(_session_capacity, candidate.nodes)),
        default=None,
    )
    if capacity is None or (loss := capacity.without_largest) is None:
        return None
    return NodeLoss(node=loss.node, fits=fits - (capacity.fits or 0) + loss.fits, stranded=loss.stranded)


def _rollouts(
    fleet: Fleet,
    capacities: Sequence[ModelCapacity],
    replicas: int | None,
    installs: PluginInstalls,
    notes: list[str],
) -> list[Rollout]:
    """Plan one rollout per device plugin install. Any caveats are appended to `notes`."""
    counts = {
        headroom.name: replicas or capacity.replicas.advised
        for capacity in capacities
        for headroom in capacity.nodes
    }
    wanted = {node: count for node, count in counts.items() if count}
    if gke := [node for node in wanted if other_manager(fleet.by_name[node])]:
        notes.append(
            f"On GKE, the node pool's max-shared-clients-per-gpu sets the replicas: {name_list(gke)}."
        )
    for capacity in capacities:
        if replicas and capacity.replicas.advised and replicas > capacity.replicas.advised:
            limit = f"{capacity.replicas.advised} ({capacity.replicas.limit})"
            notes.append(f"For the {capacity.model}, {replicas} replicas are more than the advised {limit}.")
    assumed = _DEFAULT_OPENSHIFT_INSTALL if on_openshift(fleet.nodes) else _DEFAULT_INSTALL
    fallback = None if installs.found else assumed
    served = [
        (view, install_on(view, installs.found) or fallback)
        for view in fleet.nodes
        if not other_manager(view)
    ]
    if outside := [view.name for view, install in served if install is None and view.name in wanted]:
        notes.append(
            f"No device plugin DaemonSet selects {name_list(outside)}, so no ConfigMap applies there. Where "
            "the plugin runs on the host, as on Bottlerocket, set the replicas in the host's settings."
        )
    rollouts = []
    for install in (*installs.found, assumed):
        views = [view for view, node_install in served if node_install is install]
        if install_counts := {view.name: wanted[view.name] for view in views if view.name in wanted}:
            if install is assumed:
                notes.append(
                    "No device plugin install was found, so the steps assume the GPU Operator's defaults."
                )
            rollouts.append(plan_rollout(install, views, install_counts))
    return rollouts
