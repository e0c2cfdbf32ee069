"""For each card model: how many more sessions fit, and how many replicas to set."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gputop.advice.capacity.headroom import NodeHeadroom, headroom_on
from gputop.advice.capacity.replicas import ReplicaAdvice, advise_replicas
from gputop.advice.capacity.session_size import SessionSize, present_sessions, size_of
from gputop.advice.history import WEEK, prometheus_of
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
from gputop.feeds.prometheus.sessions import SessionUsage, past_sessions
from gputop.model.base import Record
from gputop.model.fleet import Fleet, NodeView
from gputop.model.hardware import short_model
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.selector import parse_selector
from gputop.model.settings import Settings
from gputop.plan.fit import Placement
from gputop.plan.topology import label_obstacles, untolerated_taints
from gputop.util.errors import GputopError, InputError
from gputop.util.text import excerpt, name_list, plural, suggestion
from gputop.util.units import GIB

_ASSUMED = PluginInstall("operator", "gpu-operator", owner="cluster-policy", fallbacks=("empty",))
_ASSUMED_ON_OPENSHIFT = PluginInstall(
    "openshift", "nvidia-gpu-operator", owner="gpu-cluster-policy", fallbacks=("empty",)
)


class CapacityQuery(Record, frozen=True, kw_only=True):
    namespace: str | None = None
    workload: str = ""
    selector: str = ""
    seconds: float = WEEK
    replicas: int | None = None


class NodeLoss(Record, frozen=True, kw_only=True):
    """With the largest node gone, and its sessions moved to the model's other nodes."""

    node: str
    fits: int
    stranded: int


class ModelCapacity(Record, frozen=True, kw_only=True):
    model: str
    session: SessionSize
    free_slices: int | None
    fits: int | None
    """On the nodes that can be judged; None if none can."""
    unjudged_slices: int
    limit: str
    without_largest: NodeLoss | None
    replicas: ReplicaAdvice
    nodes: tuple[NodeHeadroom, ...]


class CapacityAdvice(Record, frozen=True, kw_only=True):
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
    past: list[SessionUsage] = []
    notes = []
    if prometheus := prometheus_of(monitor):
        try:
            past = await past_sessions(prometheus, question.seconds)
        except GputopError as error:
            notes.append(f"The past could not be read, so this rests on the present. {error}")
    advice = advise(fleet, monitor.settings, question, past, await find_installs(monitor.api, fleet), notes)
    if prometheus or not any(pool.session.pods for pool in advice.models):
        return advice
    hint = "Sessions are sized by one reading. With --prometheus, they are sized by their past."
    return replace(advice, notes=(hint, *advice.notes))


def advise(
    fleet: Fleet,
    settings: Settings,
    question: CapacityQuery,
    past: Sequence[SessionUsage],
    installs: PluginInstalls,
    notes: list[str],
) -> CapacityAdvice:
    like = _example(fleet, question) if question.workload else None
    namespace = like.namespace if like else question.namespace
    models, left_out = _by_model(fleet, question, like)
    placement, pools, notes = Placement(fleet), [], [*notes, *left_out]

    def mine(session: SessionUsage) -> bool:
        return namespace in (None, session.namespace) and (not like or session.workload == like.workload[1])

    everywhere = list(filter(mine, past)) or list(filter(mine, present_sessions(fleet.nodes)))
    foreign = []
    for model, views in sorted(models.items()):
        cards = {gpu.uuid for view in views for gpu in view.last_gpus}
        sessions = [one for one in past if one.uuid in cards and mine(one)]
        sessions = sessions or list(filter(mine, present_sessions(views)))
        if namespace and not like and not sessions and not _hosts(views, namespace):
            foreign.append(model)
            continue
        # A workload is as large on a model that it has yet to run on.
        size = size_of(sessions or (everywhere if like else []))
        rooms = [headroom_on(view, size, placement, like, settings.thresholds) for view in views]
        pools.append(_pool(model, size, rooms, advise_replicas(model, views, size, settings)))
    if foreign:
        notes.append(f"Left out, since namespace {namespace} has no pod on them: {name_list(foreign, 10)}.")
    notes += _uncounted(fleet, [room for pool in pools for room in pool.nodes])
    rollouts = _rollouts(fleet, pools, question.replicas, installs, notes)
    fits = _sum([pool.fits for pool in pools])
    unjudged = sum(pool.unjudged_slices for pool in pools)
    if unjudged and not fits:
        fits = None
    return CapacityAdvice(
        demo=fleet.demo,
        free_slices=_sum([pool.free_slices for pool in pools]),
        fits=fits,
        unjudged_slices=unjudged,
        without_largest=None if fits is None else _fleet_loss(pools, fits),
        models=tuple(pools),
        rollouts=tuple(rollouts),
        notes=tuple(notes),
    )


def _hosts(views: Sequence[NodeView], namespace: str) -> bool:
    return any(pod.namespace == namespace for view in views for pod in view.gpu_pods)


def _uncounted(fleet: Fleet, rooms: Sequence[NodeHeadroom]) -> Iterator[str]:
    if closed := [room for room in rooms if room.closed and room.free_slices]:
        count = sum(room.free_slices or 0 for room in closed)
        where = name_list(f"{room.name} ({room.limit})" for room in closed)
        yield f"No session is counted for {plural(count, 'free slice')} on {where}."
    seconds = [(room.name, extra_resource_name(fleet.by_name[room.name])) for room in rooms]
    if doubled := [f"{name} on {node}" for node, name in seconds if name]:
        yield f"Left out, since the labels account for no card behind it: {name_list(doubled)}."


def _sum(counts: Sequence[int | None]) -> int | None:
    return None if all(count is None for count in counts) else sum(count or 0 for count in counts)


def _example(fleet: Fleet, question: CapacityQuery) -> Pod:
    """The newest GPU pod of the workload."""
    pods = {
        f"{pod.namespace}/{pod.workload[1]}": pod
        for pod in sorted(fleet.all_pods(), key=_age)
        if pod.gpu_requests
    }
    name = question.workload
    keys = [
        key
        for key in pods
        if name in (key, key.partition("/")[2]) and question.namespace in (None, pods[key].namespace)
    ]
    if len(keys) > 1:
        raise InputError(f"Several workloads have that name: {name_list(keys)}. Write NAMESPACE/NAME.")
    if not keys:
        raise InputError(f"No GPU pod belongs to a workload {excerpt(name)}.{suggestion(name, pods)}")
    return pods[keys[0]]


def _age(pod: Pod) -> float:
    created = pod.metadata.creation_timestamp
    return created.timestamp() if created else 0


def _by_model(
    fleet: Fleet, question: CapacityQuery, like: Pod | None
) -> tuple[dict[str, list[NodeView]], list[str]]:
    """The nodes whose slices are equal parts of a card, and a sentence for each kind that is left out."""
    selector = parse_selector(question.selector)
    models: dict[str, list[NodeView]] = {}
    others: dict[str, list[str]] = {}
    for view in fleet.nodes:
        if not selector.matches(view.labels) or (like and not _may_run(like, view)):
            continue
        modes, manager = {view.inventory.sharing, *(gpu.sharing for gpu in view.gpus)}, other_manager(view)
        names = sorted({short_model(gpu.model) for gpu in view.last_gpus if gpu.model})
        if manager not in ("", "GKE"):
            others.setdefault(f"their cards are managed by {manager}", []).append(view.name)
        elif any(mode.traits.uses_mig for mode in modes):
            others.setdefault("their cards are split by MIG", []).append(view.name)
        else:
            model = " + ".join(names) or short_model(view.inventory.model) or "unknown model"
            models.setdefault(model, []).append(view)
    notes = [f"Left out, since {why}: {name_list(nodes)}." for why, nodes in others.items()]
    if question.selector and not any(selector.matches(view.labels) for view in fleet.nodes):
        raise InputError(f"No GPU node has the labels {excerpt(question.selector)}.")
    return dict(_split_by_memory(models)), notes


def _split_by_memory(models: dict[str, list[NodeView]]) -> Iterator[tuple[str, list[NodeView]]]:
    """One name can stand for cards of several sizes: an A100 of 40 or 80 GB, or a vGPU of an A10."""
    for model, views in models.items():
        sizes: dict[int, list[NodeView]] = {}
        for view in views:
            totals = [gpu.memory_total_bytes for gpu in view.last_gpus] + [view.inventory.memory_total_bytes]
            sizes.setdefault(round(next(filter(None, totals), 0) / GIB), []).append(view)
        if len(sizes.keys() - {0}) < 2:
            yield model, views
        else:
            yield from ((f"{model} ({size or '?'} GiB)", alike) for size, alike in sizes.items())


def _may_run(pod: Pod, view: NodeView) -> bool:
    node = view.node
    return node is not None and not (
        any(label_obstacles(pod, node))
        or any(not taint.key.startswith("node.kubernetes.io/") for taint in untolerated_taints(pod, node))
        or any(not node.capacity.get(name) for name in pod.gpu_requests)
    )


def _pool(
    model: str, size: SessionSize, rooms: Sequence[NodeHeadroom], replicas: ReplicaAdvice
) -> ModelCapacity:
    fits = _sum([room.fits for room in rooms])
    unjudged = sum(room.free_slices or 0 for room in rooms if room.fits is None)
    if unjudged and not fits:
        fits = None
    # The limit that keeps the most free slices from use.
    wasted: Counter[str] = Counter()
    for room in [room for room in rooms if not room.closed] or rooms:
        wasted[room.limit] += (room.free_slices or 0) - (room.fits or 0)
    loss = None
    if all(room.fits is not None for room in rooms):
        largest = max(rooms, key=_weight)
        left = (fits or 0) - _weight(largest)
        loss = NodeLoss(node=largest.name, fits=max(left, 0), stranded=max(-left, 0))
    return ModelCapacity(
        model=model,
        session=size,
        free_slices=_sum([room.free_slices for room in rooms]),
        fits=fits,
        unjudged_slices=unjudged,
        limit=wasted.most_common(1)[0][0],
        without_largest=loss,
        replicas=replicas,
        nodes=tuple(rooms),
    )


def _weight(room: NodeHeadroom) -> int:
    return (room.sessions or 0) + (room.fits or 0)


def _fleet_loss(pools: Sequence[ModelCapacity], fits: int) -> NodeLoss | None:
    pool = max(
        (one for one in pools if one.without_largest),
        key=lambda one: max(map(_weight, one.nodes)),
        default=None,
    )
    if pool is None or (loss := pool.without_largest) is None:
        return None
    return NodeLoss(node=loss.node, fits=fits - (pool.fits or 0) + loss.fits, stranded=loss.stranded)


def _rollouts(
    fleet: Fleet,
    pools: Sequence[ModelCapacity],
    replicas: int | None,
    installs: PluginInstalls,
    notes: list[str],
) -> list[Rollout]:
    counts = {room.name: replicas or pool.replicas.advised for pool in pools for room in pool.nodes}
    wanted = {node: count for node, count in counts.items() if count}
    if gke := [node for node in wanted if other_manager(fleet.by_name[node])]:
        notes.append(f"On GKE the node pool sets the count, by max-shared-clients-per-gpu: {name_list(gke)}.")
    for pool in pools:
        if replicas and pool.replicas.advised and replicas > pool.replicas.advised:
            limit = f"{pool.replicas.advised} ({pool.replicas.limit})"
            notes.append(f"For the {pool.model}, {replicas} replicas are more than the advised {limit}.")
    assumed = _ASSUMED_ON_OPENSHIFT if on_openshift(fleet.nodes) else _ASSUMED
    served = [
        (view, install_on(view, installs.found) or assumed) for view in fleet.nodes if not other_manager(view)
    ]
    rollouts = []
    for install in (*installs.found, assumed):
        views = [view for view, its in served if its is install]
        if its_counts := {view.name: wanted[view.name] for view in views if view.name in wanted}:
            if install is assumed:
                notes.append(
                    "No install of the plugin was found, so the steps assume the GPU Operator's defaults."
                )
            rollouts.append(plan_rollout(install, views, its_counts))
    return rollouts
