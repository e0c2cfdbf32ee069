"""A pod on a card: which of compute, VRAM, encoder and clocks holds it back, and who causes that."""

from collections.abc import Callable, Iterator, Sequence
from shlex import quote
from typing import Literal

from gputop.model.base import Record
from gputop.model.fleet import NodeView
from gputop.model.settings import Thresholds
from gputop.model.sharing.modes import SharingMode, grants_of
from gputop.model.snapshot import Gpu, PodUse
from gputop.render.notes import SOON_SECONDS, limit_of
from gputop.util.units import MIB, format_bytes, format_duration, percent

HOST = "the host"
NEAR = 0.1


class Bottleneck(Record, frozen=True, kw_only=True):
    kind: Literal["fault", "vram", "encoder", "compute", "throttling"]
    card: str
    message: str
    caused_by: str | None = None
    """A pod, which may be the one asked about, or `the host`. None where nobody can be named."""
    fix: str = ""


class GpuDiagnosis:
    """One card, as the pod `key` meets it."""

    def __init__(self, view: NodeView, gpu: Gpu, key: str, thresholds: Thresholds) -> None:
        self.view, self.gpu, self.key = view, gpu, key
        self._thresholds = thresholds
        self._own = next((use for use in gpu.pods if use.key == key), None)
        self._mig = self._own.mig if self._own else None
        self.sharers = [use for use in gpu.pods if use.mig == self._mig]
        """The pod and its neighbours. A MIG instance is walled off from the rest of its card."""
        instance = next((one for one in gpu.instances if one.id == self._mig), None)
        self.busy, self.fill = gpu.utilization_ratio, gpu.fill_ratio
        if instance is not None:
            self.busy, self.fill = instance.activity_ratio, gpu.fill_around(instance.id)
        self._capped = [card for card in view.gpus if card.geforce is not False]
        self._sessions = sum(card.encoder_sessions or 0 for card in self._capped)
        self._cap = (
            view.snapshot.encoder_session_limit if view.snapshot and gpu.geforce is not False else None
        )
        self.title = gpu.title if self._mig is None else f"{gpu.title}, MIG instance {self._mig}"

    def limits(self) -> Iterator[Bottleneck]:
        """The gravest first."""
        if self.gpu.suspect or not self.gpu.up:
            message = f"the card is faulty: {self.gpu.suspect or self.gpu.error or 'lost'}"
            fix = f"gputop drain {quote(self.view.name)} --ignore-daemonsets"
            yield Bottleneck(kind="fault", card=self.title, message=message, fix=fix)
        yield from self._own_wall()
        yield from self._memory()
        yield from self._encoder()
        if self.idle:
            return
        if self._over(self.busy, "saturated"):
            busiest = _largest(self._rivals(), lambda use: use.utilization_ratio)
            yield self._limit(
                "compute", f"the card is {percent(self.busy)} busy", busiest, "takes {} of its time"
            )
        if self.gpu.throttles:
            heat = (
                "" if self.gpu.temperature_celsius is None else f" at {self.gpu.temperature_celsius:.0f} °C"
            )
            message = f"the clocks are held down ({', '.join(self.gpu.throttles)}){heat}"
            busiest = _largest(self.gpu.pods, lambda use: use.utilization_ratio)
            fix = f"nvidia-smi -q -d PERFORMANCE,POWER,TEMPERATURE  # on {self.view.name}"
            yield self._limit("throttling", message, busiest, "is the busiest, at {}", fix)

    def near(self) -> Iterator[str]:
        """What is within ten points, or one NVENC session, of holding the pod back."""
        figures = {
            "VRAM": (self.fill, "memory_full"),
            "compute": (None if self.idle else self.busy, "saturated"),
            "the encoder": (
                self.gpu.encoder_utilization_ratio if self._may_stream else None,
                "encoder_saturated",
            ),
        }
        for title, (value, name) in figures.items():
            limit = limit_of(self.view, name, self._thresholds)
            if value is not None and limit - NEAR < value <= limit:
                yield f"{title} at {percent(value)} (limit {percent(limit)})"
        if self._may_stream and self._cap and self._sessions == self._cap - 1:
            yield f"NVENC sessions at {self._sessions} of the machine's {self._cap}"

    def unknown(self) -> list[str]:
        """What could not be judged."""
        figures = {"compute": self.busy, "VRAM": self.fill, "throttling": self.gpu.throttles}
        if self.gpu.has_encoder is not False and self._may_stream:
            figures["the encoder"] = self.gpu.encoder_utilization_ratio
        return [name for name, figure in figures.items() if figure is None]

    @property
    def idle(self) -> bool:
        """A pod that asks for no time is not kept waiting for any."""
        return self._own is not None and self._own.state == "idle"

    @property
    def _may_stream(self) -> bool:
        return self._own is None or self._own.may_stream

    def _over(self, value: float | None, name: str) -> bool:
        return value is not None and value > limit_of(self.view, name, self._thresholds)

    def _rivals(self) -> list[PodUse]:
        """The neighbours at work; the pod itself where it is known to have none, or to dwarf them."""
        others = [use for use in self.sharers if use.key != self.key]
        shares = [use.utilization_ratio for use in others]
        theirs = sum(share or 0 for share in shares)
        return self.sharers if None not in shares and theirs < 0.1 else others

    def _limit(
        self,
        kind: Literal["encoder", "compute", "throttling"],
        message: str,
        who: tuple[PodUse, float] | None,
        deed: str,
        fix: str = "",
    ) -> Bottleneck:
        if who is None:
            return Bottleneck(kind=kind, card=self.title, message=message, fix=fix)
        message += f"; {self._name(who[0])} {deed.format(percent(who[1]))}"
        move = "gputop rebalance --dry-run" + (" --include-streaming" if who[0].streaming else "")
        fix = fix or ("" if who[0].key == self.key else move)
        return Bottleneck(kind=kind, card=self.title, message=message, caused_by=who[0].key, fix=fix)

    def _name(self, use: PodUse) -> str:
        return "the pod itself" if use.key == self.key else use.key

    def _own_wall(self) -> Iterator[Bottleneck]:
        """MPS and HAMi refuse a pod more VRAM long before the card is full."""
        own, gpu = self._own, self.gpu
        if own is None:
            return
        used, wall = own.memory_used_bytes, 0
        if gpu.sharing is SharingMode.MPS and gpu.mps_part_bytes:
            used, wall, keeper = own.largest_process_bytes, gpu.mps_part_bytes, "MPS allows a process"
        elif pod := next((pod for pod in self.view.pods if pod.key == self.key), None):
            for mode, grant in grants_of(pod):
                if grant.uuid == gpu.uuid and mode.traits.has_memory_limit:
                    wall, keeper = wall + grant.memory_mib * MIB, f"{mode.traits.managed_by} grants it"
        if used and wall and self._over(used / wall, "memory_full"):
            message = f"the pod has {format_bytes(used)} of the {format_bytes(wall)} that {keeper}"
            yield Bottleneck(kind="vram", card=self.title, message=message, caused_by=self.key)

    def _memory(self) -> Iterator[Bottleneck]:
        gpu, grower = self.gpu, self.gpu.fastest_grower
        filling = gpu.seconds_to_full is not None and gpu.seconds_to_full < SOON_SECONDS
        message, who = f"VRAM is {percent(self.fill)} full", None
        if self._over(self.fill, "memory_full"):
            hog = _largest(self.sharers, _excess) or _largest(self.sharers, lambda use: use.memory_used_bytes)
            if self._mig is None and (gpu.host_memory_bytes or 0) > (hog[1] if hog else 0):
                message += f"; processes of the host have {format_bytes(gpu.host_memory_bytes)}"
                fix = f"nvidia-smi  # on {self.view.name}"
                yield Bottleneck(kind="vram", card=self.title, message=message, caused_by=HOST, fix=fix)
                return
            if hog:
                who = hog[0]
                message += f"; {self._name(who)} has {format_bytes(who.memory_used_bytes)}"
                message += (
                    f", against a share of {format_bytes(who.memory_budget_bytes)}"
                    if who.over_budget_bytes
                    else ""
                )
        elif filling and self._mig is None:
            message += f", and will run out in about {format_duration(gpu.seconds_to_full)}"
            if who := grower:
                rate = (who.memory_growth_bytes_per_second or 0) * 60 / MIB
                message += f"; {self._name(who)} grows by {rate:.0f} MiB/min"
        else:
            return
        fix = "gputop rebalance --dry-run"
        # A neighbour that keeps to its share is no one to throw out.
        if who and (_excess(who) or who is grower):
            fix = "" if who.key == self.key else f"gputop evict {quote(who.key)}"
        yield Bottleneck(
            kind="vram", card=self.title, message=message, caused_by=who.key if who else None, fix=fix
        )

    def _encoder(self) -> Iterator[Bottleneck]:
        gpu, view = self.gpu, self.view
        latency = self._own.encoder_latency_seconds if self._own else None
        slow = self._over(latency, "encoder_latency")
        if self._may_stream and (slow or self._over(gpu.encoder_utilization_ratio, "encoder_saturated")):
            message = f"the encoder is {percent(gpu.encoder_utilization_ratio)} busy"
            message += f", and a frame takes {(latency or 0) * 1000:.0f} ms" if slow else ""
            busiest = _largest(self.sharers, lambda use: use.encoder_utilization_ratio)
            yield self._limit("encoder", message, busiest, "takes {} of it")
        if (cap := self._cap) and self._sessions >= cap:
            most = _largest(
                [use for card in self._capped for use in card.pods], lambda use: use.encoder_sessions
            )
            message = (
                f"{view.name} is at its cap of {cap} NVENC sessions, so a new one fails as 'out of memory'"
            )
            message += f"; {self._name(most[0])} has {most[1]:g}" if most else ""
            yield Bottleneck(
                kind="encoder",
                card=self.title,
                message=message,
                caused_by=most[0].key if most else None,
                fix="gputop advise",
            )


def _excess(use: PodUse) -> float | None:
    """A pod without a slice has no share, so all that it has is too much."""
    return use.over_budget_bytes if use.holds_slice else use.memory_used_bytes


def _largest(uses: Sequence[PodUse], figure: Callable[[PodUse], float | None]) -> tuple[PodUse, float] | None:
    pairs = [(use, value) for use in uses if (value := figure(use))]
    return max(pairs, key=lambda pair: pair[1], default=None)
