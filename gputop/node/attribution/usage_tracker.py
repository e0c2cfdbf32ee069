"""Track a node's usage over time: means, idleness, VRAM growth, XIDs, verdicts and counters. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import asdict, replace

from gputop.model.hardware import nvenc_session_cap
from gputop.model.k8s.crashes import crash_loop
from gputop.model.k8s.objects import Pod
from gputop.model.readings import Xid
from gputop.model.recovery import recovery_for
from gputop.model.settings import Settings
from gputop.model.snapshot import Activity, Gpu, NodeSnapshot, PodUse, Problem
from gputop.model.xids import xid_class, xid_meaning
from gputop.node.attribution.attribute import Attribution, attribute_again
from gputop.node.attribution.counters import Counters
from gputop.node.attribution.inputs import NodeInputs
from gputop.node.attribution.layout import NodeLayout
from gputop.slo.gpu_targets import judge_gpu, judged_ratio
from gputop.util.text import plural
from gputop.util.time_windows import DurationTracker, GrowthDetector, TrailingMean

SUSPECT_SECONDS = 3600
"""How long a hardware XID keeps a GPU suspect."""

_RELEASED = Problem(kind="released", message="NVML is paused while the GPU Operator changes the driver.")


class Tick(NamedTuple):
    """The time of one reading."""

    now: float
    """Monotonic time."""
    wall: float
    """Unix time."""
    seconds: float
    """The time since the previous tick; 0 at the first, and after a gap."""


class _PodState:
    """What is remembered about one pod on one device between readings."""

    def __init__(self, window: float) -> None:
        self.utilization = TrailingMean(window)
        self.encoder = TrailingMean(window)
        self.decoder = TrailingMean(window)
        self.slices: dict[int, TrailingMean] = {}
        self.quiet = DurationTracker()
        self.growth = GrowthDetector()
        self.was_active = False


class _GpuState:
    """What is remembered about one GPU between readings."""

    def __init__(self, window: float) -> None:
        self.utilization = TrailingMean(window)
        self.encoder = TrailingMean(window)
        self.nearly_full = DurationTracker()
        self.saturated = DurationTracker()
        self.growth = GrowthDetector()
        self.encoded_at: float | None = None
        self.dcgm_seen = False
        self.xids: dict[int, Xid] = {}
        self.pods: dict[tuple[str, int | None, str | None], _PodState] = {}


class UsageTracker:
    """Turns a node's successive inputs into snapshots, adding the values that need a history."""

    def __init__(self, node: str, settings: Settings) -> None:
        self.counters = Counters()
        self._node = node
        self._settings = settings
        self._attribution: Attribution | None = None
        self._layout: NodeLayout | None = None
        self._gpu_states: dict[str, _GpuState] = {}
        self._last_read_at: float | None = None
        self._cap_disproved = False
        self._dcgm_seen = False
        self._pods: Sequence[Pod] = ()
        self._crashing: set[str] | None = None
        """The `namespace/name` of each pod that is in a crash loop, once this reading has needed them."""

    def account(
        self, inputs: NodeInputs, now: float, wall: float, longest_gap: float | None = None
    ) -> NodeSnapshot:
        """Attribute one reading, update the history and counters, and return the node's snapshot.

        The time between two calls that are more than `longest_gap` apart counts as not covered.
        """
        settings = self._settings
        elapsed = 0 if self._last_read_at is None else now - self._last_read_at
        covered = 0 < elapsed <= (longest_gap or 2 * settings.expiry_seconds)
        tick = Tick(now, wall, elapsed if covered else 0)
        self._last_read_at = now
        self._dcgm_seen = inputs.dcgm is not None and bool(inputs.dcgm.cards)
        self._pods, self._crashing = inputs.pods or (), None
        attribution, self._layout = attribute_again(inputs, settings, self._attribution, self._layout)
        self._attribution = attribution
        gpus = tuple(
            self._track_gpu(gpu, attribution.sampled_seconds[gpu.uuid], tick) for gpu in attribution.gpus
        )
        self.counters.expire(now)
        return NodeSnapshot(
            node=self._node,
            node_uid=inputs.node.uid if inputs.node else "",
            interval_seconds=settings.interval,
            gpus=gpus,
            encoder_session_limit=self._session_limit(gpus),
            thresholds={
                name: value
                for name, value in asdict(settings.thresholds).items()
                if name != "encoder_sessions"
            },
            problems=attribution.problems + ((_RELEASED,) if inputs.released else ()),
        )

    def seed_means(
        self, uuid: str, now: float, seconds: float, utilization: float | None, encoder: float | None
    ) -> None:
        """Seed a GPU's means with their values over the last `seconds`, from a feed that has history."""
        state = self._gpu_states.setdefault(uuid, _GpuState(self._settings.targets.utilization.window))
        for step in range(60):
            at = now - seconds + seconds * (step + 1) / 60
            state.utilization.add(at, utilization, seconds / 60)
            state.encoder.add(at, encoder, seconds / 60)
        if encoder:
            state.encoded_at = now

    def _track_gpu(self, gpu: Gpu, sampled_seconds: float | None, tick: Tick) -> Gpu:
        settings, now = self._settings, tick.now
        window, thresholds = settings.targets.utilization.window, settings.thresholds
        state = self._gpu_states.get(gpu.uuid) or self._gpu_states.setdefault(gpu.uuid, _GpuState(window))
        if gpu.encoder_utilization_ratio or gpu.encoder_sessions:
            state.encoded_at = now
        encoder_known = gpu.encoder_utilization_ratio is not None or gpu.encoder_sessions is not None
        encoder_unused = encoder_known and (state.encoded_at is None or now - state.encoded_at > window)
        before, state.pods = state.pods, {}
        pods = []
        for use in gpu.pods:
            key = (use.key, use.mig, use.uid)
            pod_state = state.pods[key] = before.get(key) or _PodState(settings.pods.utilization_window)
            pods.append(self._track_pod(gpu, use, pod_state, sampled_seconds, encoder_unused, tick))
        self.counters.add_gpu(gpu, tick.seconds)
        if gpu.xids:
            # A fault can end its pod before the next reading, so the pods of the previous one count too.
            placements = [(key, mig) for key, mig, _ in (*(before if tick.seconds else ()), *state.pods)]
            self._record_xids(state, gpu.xids, tick.wall if state.dcgm_seen else None, placements)
        state.dcgm_seen = self._dcgm_seen
        xids = tuple(state.xids.values())
        growth, usable = state.growth.add(now, gpu.memory_used_bytes), gpu.memory_usable_bytes
        seconds_to_full = None
        if growth and usable and not gpu.partitioned:
            seconds_to_full = max(usable - (gpu.memory_used_bytes or 0), 0) / growth
        mean = state.utilization.add(now, judged_ratio(gpu), tick.seconds)
        gap = not tick.seconds
        return replace(
            gpu,
            pods=tuple(pods),
            slices=_slice_states(gpu.slices, pods),
            xids=xids,
            suspect=_suspect_reason(gpu, xids, tick.wall),
            seconds_to_full=seconds_to_full,
            nearly_full_seconds=state.nearly_full.add(
                now, _exceeds(gpu.fill_ratio, thresholds.memory_full), after_gap=gap
            ),
            saturated_seconds=state.saturated.add(
                now, _exceeds(gpu.utilization_ratio, thresholds.saturated), after_gap=gap
            ),
            encoder_mean_ratio=state.encoder.add(now, gpu.encoder_utilization_ratio, tick.seconds),
            targets=judge_gpu(gpu, mean, state.utilization.covered_seconds, settings.targets),
        )

    def _track_pod(
        self,
        gpu: Gpu,
        use: PodUse,
        state: _PodState,
        sampled_seconds: float | None,
        encoder_unused: bool,
        tick: Tick,
    ) -> PodUse:
        now, thresholds = tick.now, self._settings.thresholds
        seconds = tick.seconds if sampled_seconds is None else min(sampled_seconds, tick.seconds)
        utilization = state.utilization.add(now, use.utilization_ratio, seconds)
        slice_use = []
        for current in use.slice_use:
            if (mean := state.slices.get(current.number)) is None:
                mean = state.slices[current.number] = TrailingMean(self._settings.pods.utilization_window)
            ratio = mean.add(now, current.utilization_ratio, seconds)
            slice_use.append(replace(current, utilization_ratio=ratio))
        streaming = False if use.streaming is None and encoder_unused else use.streaming
        quiet = _is_quiet(utilization, _utilization_ceiling(gpu, use), streaming, thresholds.idle_below)
        if quiet is None and _works_alone(gpu, use, thresholds.idle_below):
            quiet = False
        # It wants the GPU and cannot get to use it, so it must not be reported or evicted as idle.
        if quiet and self._is_crashing(use, tick):
            quiet = None
        quiet_seconds = state.quiet.add(now, quiet, after_gap=not tick.seconds)
        state.was_active = quiet is False or (state.was_active and quiet is not None)
        activity: Activity = "active" if state.was_active else "unknown"
        if quiet and quiet_seconds is not None and quiet_seconds >= thresholds.idle_after:
            activity = "idle"
        tracked = replace(
            use,
            utilization_ratio=utilization,
            encoder_utilization_ratio=state.encoder.add(now, use.encoder_utilization_ratio, seconds),
            decoder_utilization_ratio=state.decoder.add(now, use.decoder_utilization_ratio, seconds),
            slice_use=tuple(slice_use),
            streaming=streaming,
            state=activity,
            quiet_seconds=quiet_seconds,
            memory_growth_bytes_per_second=state.growth.add(now, use.memory_used_bytes),
        )
        busy = None if use.utilization_ratio is None else use.utilization_ratio * seconds
        self.counters.add_pod(gpu.uuid, tracked, now, tick.seconds, busy)
        return tracked

    def _is_crashing(self, use: PodUse, tick: Tick) -> bool:
        if self._crashing is None:
            self._crashing = {pod.key for pod in self._pods if crash_loop(pod, tick.wall)}
        return use.key in self._crashing

    def _record_xids(
        self,
        state: _GpuState,
        xids: tuple[Xid, ...],
        wall: float | None,
        placements: list[tuple[str, int | None]],
    ) -> None:
        """Add a reading's XIDs to those remembered. `placements` has each pod's key and MIG instance.

        NVML reports events. DCGM repeats its last code, which gets a time only if we saw it appear.
        """
        for xid in xids:
            known = state.xids.get(xid.code)
            kind = xid_class(xid.code, self._settings.xids)
            pods = tuple(sorted({key for key, mig in placements if replace(xid, kind=kind).concerns(mig)}))
            if known is None:
                seen = xid.last_seen or wall
                state.xids[xid.code] = replace(
                    xid,
                    kind=kind,
                    first_seen=xid.first_seen or seen,
                    last_seen=seen,
                    pods=pods if seen else (),
                )
            # A slow driver's reading is used more than once, and its events must count only once.
            elif xid.count and (xid.last_seen != known.last_seen):
                count = (known.count or 0) + xid.count
                migs = tuple(sorted({*known.migs, *xid.migs})) if known.migs and xid.migs else ()
                state.xids[xid.code] = replace(
                    known, count=count, last_seen=xid.last_seen, migs=migs, pods=pods
                )

    def _session_limit(self, gpus: tuple[Gpu, ...]) -> int | None:
        """The node's limit on NVENC sessions: the configured one, or else the GeForce driver's cap."""
        if (configured := self._settings.thresholds.encoder_sessions) is not None:
            return configured or None
        capped = [gpu for gpu in gpus if gpu.geforce]
        cap = nvenc_session_cap(capped[0].driver) if capped else None
        # A patched driver has no cap, which shows only once more sessions are open.
        self._cap_disproved |= cap is not None and sum(gpu.encoder_sessions or 0 for gpu in capped) > cap
        return None if self._cap_disproved else cap


def _exceeds(ratio: float | None, limit: float) -> bool | None:
    return None if ratio is None else ratio > limit


def _utilization_ceiling(gpu: Gpu, use: PodUse) -> float | None:
    """The upper bound of a pod's utilisation: that of the GPU or MIG instance that it is on."""
    if use.mig is None:
        return gpu.utilization_ratio
    return next((instance.activity_ratio for instance in gpu.instances if instance.id == use.mig), None)


def _works_alone(gpu: Gpu, use: PodUse, limit: float) -> bool:
    """Whether the pod is the only one with processes on a busy MIG instance.

    MIG reports no utilisation per process, but in that case the work must be this pod's.
    """
    if use.mig is None or not use.processes or (_utilization_ceiling(gpu, use) or 0) < limit:
        return False
    others = [process for other in gpu.pods if other is not use for process in other.processes]
    return all(
        process.mig != use.mig for process in (*others, *gpu.host_processes, *gpu.unattributed_processes)
    )


def _is_quiet(
    ratio: float | None, ceiling: float | None, streaming: bool | None, limit: float
) -> bool | None:
    """Whether a pod is neither busy nor streaming; None if that cannot be told."""
    if streaming or (ratio is not None and ratio >= limit):
        return False
    below_limit = ratio is not None or (ceiling is not None and ceiling < limit)
    return True if below_limit and streaming is False else None


def _slice_states(slices: dict[str, int], pods: list[PodUse]) -> dict[str, int]:
    """Move each pod's healthy slices from `unknown` to the pod's state."""
    if not slices:
        return {}
    states = dict(slices)
    for use in pods:
        healthy = (use.slice_count or 0) - use.unhealthy_slices
        states["unknown"] -= healthy
        states[use.state] += healthy
    return states


def _suspect_reason(gpu: Gpu, xids: tuple[Xid, ...], wall: float) -> str:
    """The reason why a GPU is suspect, or an empty string if it is not."""
    if not gpu.up:
        return "lost" if gpu.error in ("", "GPU is lost") else f"lost: {gpu.error}"
    if (recovery := recovery_for(gpu.recovery_action)) and recovery.unfit:
        return recovery.message
    for xid in xids:
        if xid.kind == "hardware" and (xid.last_seen is None or wall - xid.last_seen < SUSPECT_SECONDS):
            return f"XID {xid.code}: {xid_meaning(xid.code)}"
    # A remapping that is only pending does not affect further work.
    if gpu.remap_failed:
        return "a row remapping failed"
    if gpu.ecc_uncorrected_errors:
        return plural(gpu.ecc_uncorrected_errors, "uncorrected ECC error")
    unhealthy = gpu.slices.get("unhealthy")
    return plural(unhealthy, "unhealthy slice") if unhealthy else ""
