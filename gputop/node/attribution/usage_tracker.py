"""Keeps the ledger over time: means, idleness, growth, XIDs, verdicts and counters. It does no I/O."""

from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from gputop.model.hardware import nvenc_session_cap
from gputop.model.readings import Xid
from gputop.model.settings import Settings
from gputop.model.snapshot import Activity, Gpu, NodeSnapshot, PodUse, Problem
from gputop.model.xids import xid_class, xid_meaning
from gputop.node.attribution.attribute import Attribution, attribute
from gputop.node.attribution.counters import Counters
from gputop.node.attribution.inputs import NodeInputs
from gputop.slo.gpu_targets import judge_gpu, judged_ratio
from gputop.util.text import plural
from gputop.util.windows import DurationTracker, GrowthDetector, TrailingMean

SUSPECT_SECONDS = 3600
"""How long a hardware XID keeps work away from a card."""

_RELEASED = Problem(kind="released", message="The driver is left to the GPU Operator, which is changing it.")
_MEANS = ("utilization_ratio", "encoder_utilization_ratio", "decoder_utilization_ratio")


class Tick(NamedTuple):
    now: float
    """On a clock that does not jump."""
    wall: float
    seconds: float
    """Since the previous tick; 0 at the first, and after a gap."""


class _PodState:
    def __init__(self, window: float) -> None:
        self.means = {name: TrailingMean(window) for name in _MEANS}
        self.slices: dict[int, TrailingMean] = {}
        self.quiet = DurationTracker()
        self.growth = GrowthDetector()
        self.was_active = False


class _GpuState:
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
    def __init__(self, node: str, settings: Settings) -> None:
        self.counters = Counters()
        self._node = node
        self._settings = settings
        self._accounts: Attribution | None = None
        self._cards: dict[str, _GpuState] = {}
        self._last: float | None = None
        self._cap_disproved = False
        self._dcgm_seen = False

    def account(
        self, inputs: NodeInputs, now: float, wall: float, longest_gap: float | None = None
    ) -> NodeSnapshot:
        """Time between two calls that are more than `longest_gap` apart counts as not covered."""
        settings = self._settings
        elapsed = 0 if self._last is None else now - self._last
        tick = Tick(now, wall, elapsed if 0 < elapsed <= (longest_gap or 2 * settings.expiry_seconds) else 0)
        self._last = now
        self._dcgm_seen = inputs.dcgm is not None and bool(inputs.dcgm.cards)
        self._accounts = accounts = attribute(inputs, settings, self._accounts)
        gpus = tuple(self._card(gpu, accounts.sampled_seconds[gpu.uuid], tick) for gpu in accounts.gpus)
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
            problems=accounts.problems + ((_RELEASED,) if inputs.released else ()),
        )

    def recall(
        self, uuid: str, now: float, seconds: float, utilization: float | None, encoder: float | None
    ) -> None:
        """Start a card off with its means over the last `seconds`, from a feed that has history."""
        memory = self._cards.setdefault(uuid, _GpuState(self._settings.targets.utilization.window))
        for step in range(60):
            at = now - seconds + seconds * (step + 1) / 60
            memory.utilization.add(at, utilization, seconds / 60)
            memory.encoder.add(at, encoder, seconds / 60)
        if encoder:
            memory.encoded_at = now

    def _card(self, gpu: Gpu, sampled_seconds: float | None, tick: Tick) -> Gpu:
        settings, now = self._settings, tick.now
        window, limits = settings.targets.utilization.window, settings.thresholds
        memory = self._cards.get(gpu.uuid) or self._cards.setdefault(gpu.uuid, _GpuState(window))
        if gpu.encoder_utilization_ratio or gpu.encoder_sessions:
            memory.encoded_at = now
        encoder_known = gpu.encoder_utilization_ratio is not None or gpu.encoder_sessions is not None
        encoder_unused = encoder_known and (memory.encoded_at is None or now - memory.encoded_at > window)
        before, memory.pods = memory.pods, {}
        pods = []
        for use in gpu.pods:
            key = (use.key, use.mig, use.uid)
            memory.pods[key] = before.get(key) or _PodState(settings.pods.utilization_window)
            pods.append(self._pod(gpu, use, memory.pods[key], sampled_seconds, encoder_unused, tick))
        self.counters.add_card(gpu, tick.seconds)
        self._note_xids(memory, gpu.xids, tick.wall if memory.dcgm_seen else None)
        memory.dcgm_seen = self._dcgm_seen
        xids = tuple(memory.xids.values())
        growth, usable = memory.growth.add(now, gpu.memory_used_bytes), gpu.memory_usable_bytes
        mean = memory.utilization.add(now, judged_ratio(gpu), tick.seconds)
        gap = not tick.seconds
        return replace(
            gpu,
            pods=tuple(pods),
            slices=_slice_states(gpu.slices, pods),
            xids=xids,
            suspect=_suspicion(gpu, xids, tick.wall),
            seconds_to_full=max(usable - (gpu.memory_used_bytes or 0), 0) / growth
            if growth and usable and not gpu.partitioned
            else None,
            nearly_full_seconds=memory.nearly_full.add(
                now, _over(gpu.fill_ratio, limits.memory_full), after_gap=gap
            ),
            saturated_seconds=memory.saturated.add(
                now, _over(gpu.utilization_ratio, limits.saturated), after_gap=gap
            ),
            encoder_mean_ratio=memory.encoder.add(now, gpu.encoder_utilization_ratio, tick.seconds),
            targets=judge_gpu(gpu, mean, memory.utilization.covered_seconds, settings.targets),
        )

    def _pod(
        self,
        gpu: Gpu,
        use: PodUse,
        memory: _PodState,
        sampled: float | None,
        encoder_unused: bool,
        tick: Tick,
    ) -> PodUse:
        now, limits = tick.now, self._settings.thresholds
        seconds = tick.seconds if sampled is None else min(sampled, tick.seconds)
        means: dict[str, Any] = {
            name: mean.add(now, getattr(use, name), seconds) for name, mean in memory.means.items()
        }
        slice_use = []
        for one in use.slice_use:
            if one.number not in memory.slices:
                memory.slices[one.number] = TrailingMean(self._settings.pods.utilization_window)
            ratio = memory.slices[one.number].add(now, one.utilization_ratio, seconds)
            slice_use.append(replace(one, utilization_ratio=ratio))
        streaming = False if use.streaming is None and encoder_unused else use.streaming
        quiet = _quiet(means["utilization_ratio"], _ceiling(gpu, use), streaming, limits.idle_below)
        if quiet is None and _works_alone(gpu, use, limits.idle_below):
            quiet = False
        quiet_seconds = memory.quiet.add(now, quiet, after_gap=not tick.seconds)
        memory.was_active = quiet is False or (memory.was_active and quiet is not None)
        state: Activity = "active" if memory.was_active else "unknown"
        if quiet and quiet_seconds is not None and quiet_seconds >= limits.idle_after:
            state = "idle"
        settled = replace(
            use,
            **means,
            slice_use=tuple(slice_use),
            streaming=streaming,
            state=state,
            quiet_seconds=quiet_seconds,
            memory_growth_bytes_per_second=memory.growth.add(now, use.memory_used_bytes),
        )
        busy = None if use.utilization_ratio is None else use.utilization_ratio * seconds
        self.counters.add_pod(gpu.uuid, settled, now, tick.seconds, busy)
        return settled

    def _note_xids(self, memory: _GpuState, xids: tuple[Xid, ...], wall: float | None) -> None:
        """NVML gives events. DCGM repeats its last code, which has a time only if we saw it appear."""
        for xid in xids:
            known = memory.xids.get(xid.code)
            kind = xid_class(xid.code, self._settings.xids)
            if known is None:
                seen = xid.last_seen or wall
                memory.xids[xid.code] = replace(
                    xid, kind=kind, first_seen=xid.first_seen or seen, last_seen=seen
                )
            # A slow driver's reading is used more than once.
            elif xid.count and (xid.last_seen != known.last_seen):
                count = (known.count or 0) + xid.count
                memory.xids[xid.code] = replace(known, count=count, last_seen=xid.last_seen)

    def _session_limit(self, gpus: tuple[Gpu, ...]) -> int | None:
        if (chosen := self._settings.thresholds.encoder_sessions) is not None:
            return chosen or None
        capped = [gpu for gpu in gpus if gpu.geforce]
        cap = nvenc_session_cap(capped[0].driver) if capped else None
        # A patched driver has no cap, which shows only once more sessions are open.
        self._cap_disproved |= cap is not None and sum(gpu.encoder_sessions or 0 for gpu in capped) > cap
        return None if self._cap_disproved else cap


def _over(ratio: float | None, limit: float) -> bool | None:
    return None if ratio is None else ratio > limit


def _ceiling(gpu: Gpu, use: PodUse) -> float | None:
    """No pod works more than the card or the instance that it is on."""
    if use.mig is None:
        return gpu.utilization_ratio
    return next((instance.activity_ratio for instance in gpu.instances if instance.id == use.mig), None)


def _works_alone(gpu: Gpu, use: PodUse, limit: float) -> bool:
    """MIG gives no use per process, but a busy instance with one pod's processes has one explanation."""
    if use.mig is None or not use.processes or (_ceiling(gpu, use) or 0) < limit:
        return False
    others = [process for other in gpu.pods if other is not use for process in other.processes]
    return all(one.mig != use.mig for one in (*others, *gpu.host_processes, *gpu.unattributed_processes))


def _quiet(ratio: float | None, ceiling: float | None, streaming: bool | None, limit: float) -> bool | None:
    if streaming or (ratio is not None and ratio >= limit):
        return False
    still = ratio is not None or (ceiling is not None and ceiling < limit)
    return True if still and streaming is False else None


def _slice_states(slices: dict[str, int], pods: list[PodUse]) -> dict[str, int]:
    states = dict(slices)
    for use in pods if slices else ():
        healthy = (use.slice_count or 0) - use.unhealthy_slices
        states["unknown"] -= healthy
        states[use.state] += healthy
    return states


def _suspicion(gpu: Gpu, xids: tuple[Xid, ...], wall: float) -> str:
    if not gpu.up:
        return f"lost: {gpu.error}" if gpu.error else "lost"
    for xid in xids:
        if xid.kind == "hardware" and (xid.last_seen is None or wall - xid.last_seen < SUSPECT_SECONDS):
            return f"XID {xid.code}: {xid_meaning(xid.code)}"
    if gpu.remap_failed or gpu.remap_pending:
        return "a row remapping failed" if gpu.remap_failed else "a row remapping waits for a reset"
    if gpu.ecc_uncorrected_errors:
        return plural(gpu.ecc_uncorrected_errors, "uncorrected ECC error")
    unhealthy = gpu.slices.get("unhealthy")
    return plural(unhealthy, "unhealthy slice") if unhealthy else ""
