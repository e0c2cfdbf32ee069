"""dcgm-exporter as a source: find its pod, scrape it, and detect frozen metrics."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import httpx
from msgspec.structs import replace

from gputop.model.k8s.objects import Node, Pod
from gputop.model.readings import DcgmReading, GpuReading, MigInstance
from gputop.node.sources.dcgm_nodes import NodeFinder
from gputop.node.sources.dcgm_parser import MAX_METRICS_BYTES, parse_metrics
from gputop.node.sources.dcgm_scrapes import STALE_SECONDS, PageClock, ScrapedReading
from gputop.util.clock import SYSTEM_CLOCK, Clock
from gputop.util.errors import GputopError
from gputop.util.http import HttpFetcher, parse_url, redact_url
from gputop.util.units import format_duration

TIMEOUT_SECONDS = 10
FROZEN_SECONDS = 180
"""Six of dcgm-exporter's default collection intervals."""


def is_dcgm_exporter(labels: Mapping[str, str]) -> bool:
    """True for the labels of a dcgm-exporter pod from NVIDIA's chart or the GPU Operator."""
    from_chart = labels.get("app.kubernetes.io/name") == "dcgm-exporter"
    return from_chart or labels.get("app", "").startswith("nvidia-dcgm-exporter")


def dcgm_port(pod: Pod) -> int | None:
    """The port of a dcgm-exporter pod, from NVIDIA's chart or the GPU Operator; None for any other pod."""
    if not is_dcgm_exporter(pod.metadata.labels):
        return None
    ports = (port for container in pod.spec.containers for port in container.ports)
    return next((port.container_port for port in ports if port.name in ("metrics", "gpu-metrics")), 9400)


def find_dcgm(pods: Iterable[Pod]) -> httpx.URL | None:
    """Return the /metrics URL of the first running dcgm-exporter among `pods`."""
    for pod in pods:
        if pod.status.phase == "Running" and pod.status.pod_ip and (port := dcgm_port(pod)):
            return httpx.URL(scheme="http", host=pod.status.pod_ip, port=port, path="/metrics")
    return None


class FreezeCheck:
    """Detects GPUs whose values in dcgm-exporter have stopped changing.

    Its metrics have no timestamps, so a stuck DCGM looks fresh. But even an idle GPU always uses energy.
    """

    def __init__(self) -> None:
        self._unchanged: dict[str, tuple[GpuReading, float]] = {}
        """Each GPU's values, and since when it has had them."""

    def seed(self, gpu: GpuReading, since: float) -> None:
        """Record that the GPU has had these values since an earlier time."""
        self._unchanged_seconds(gpu, since)

    def check(self, reading: DcgmReading, now: float) -> DcgmReading:
        """Return the reading without the values of frozen GPUs. Raise `GputopError` if all are frozen."""
        frozen = {gpu.uuid for gpu in reading.cards if self._unchanged_seconds(gpu, now) > FROZEN_SECONDS}
        if not frozen:
            return reading
        cause = f"no value has changed for over {format_duration(FROZEN_SECONDS)}"
        # DCGM does not read all GPUs at the same moment, so some reach the limit a little later.
        judged = (gpu for gpu in reading.cards if gpu.energy_joules)
        if all(self._unchanged_seconds(gpu, now) > FROZEN_SECONDS / 2 for gpu in judged):
            raise GputopError(f"dcgm-exporter is frozen: {cause}. Restart its pod.")
        error = f"its values in dcgm-exporter are frozen: {cause}"
        return replace(
            reading,
            cards=tuple(_without_values(gpu, error) if gpu.uuid in frozen else gpu for gpu in reading.cards),
        )

    def _unchanged_seconds(self, gpu: GpuReading, now: float) -> float:
        # Pods and their usage come from the kubelet and NVML, and XIDs expire, even while DCGM is stuck.
        values = replace(gpu, claims=(), xids=(), model="", driver="")
        before = self._unchanged.get(gpu.uuid)
        if before is None or before[0] != values or not gpu.energy_joules:
            before = self._unchanged[gpu.uuid] = values, now
        return now - before[1]


def _without_values(gpu: GpuReading, error: str) -> GpuReading:
    """The GPU with its pods and known faults, but no measurements."""
    kept = ("uuid", "index", "minor", "model", "driver", "mig_enabled", "xids")
    faults = ("ecc_uncorrected_errors", "remap_pending", "remap_failed", "recovery_action")
    return GpuReading(
        **{name: getattr(gpu, name) for name in (*kept, *faults)},
        error=error,
        instances=tuple(MigInstance(id=instance.id, profile=instance.profile) for instance in gpu.instances),
        claims=tuple(replace(claim, memory_used_bytes=None, utilization_ratio=None) for claim in gpu.claims),
    )


class DcgmSource:
    """Scrapes this node's dcgm-exporter, at a fixed address or wherever `locate` finds it.

    `objects` gives this node and its pods, which help to pick it out of a page that has several nodes.
    """

    def __init__(
        self,
        locate: Callable[[], httpx.URL | None],
        node: str,
        *,
        direct: bool = False,
        objects: Callable[[], tuple[Node | None, Iterable[Pod]]] = lambda: (None, ()),
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._objects = objects
        self._clock = clock
        self._page_clock = PageClock()
        self.locate = locate
        self._node = node
        self._direct = direct
        self._fetcher: HttpFetcher | None = None
        self._freeze_check = FreezeCheck()
        self._parsed: tuple[int | None, Sequence[ScrapedReading]] = None, ()

    @classmethod
    def at(cls, address: str, node: str, **options: Any) -> "DcgmSource":
        """Create a source for a fixed address. `options` are those of the constructor."""
        url = parse_url(address, "/metrics")
        return cls(lambda: url, node, **options)

    async def read(self) -> DcgmReading:
        url = self.locate()
        if url is None:
            raise GputopError("No dcgm-exporter pod runs on this node.")
        if self._fetcher is None or self._fetcher.url != url:
            await self.aclose()
            self._fetcher = HttpFetcher(
                url, limit_bytes=MAX_METRICS_BYTES, timeout=TIMEOUT_SECONDS, direct=self._direct
            )
        body = await self._fetcher.read()
        # The metrics change every 30 s by default, and parsing a large response must not delay a scrape.
        if (digest := hash(body)) != self._parsed[0]:
            self._parsed = digest, await asyncio.to_thread(parse_metrics, body, redact_url(url))
        readings, now = self._parsed[1], self._clock.monotonic()
        reading = readings[0] if len(readings) == 1 else self._own_reading(readings)
        if reading is None:
            raise GputopError(f"{redact_url(url)} reports several hosts, but not {self._node}.")
        self._page_clock.see(readings, now)
        if (age := self._page_clock.age(reading, now)) > STALE_SECONDS:
            raise GputopError(
                f"The series of {self._node} at {redact_url(url)} are over {format_duration(STALE_SECONDS)} "
                "old. Check that its dcgm-exporter is still scraped."
            )
        return self._freeze_check.check(reading, now - age)

    def _own_reading(self, readings: Sequence[ScrapedReading]) -> ScrapedReading | None:
        node, pods = self._objects()
        finder = NodeFinder({self._node: node}, {self._node: {pod.uid: pod for pod in pods}})
        return finder.place(readings, "", "").get(self._node)

    async def aclose(self) -> None:
        if self._fetcher is not None:
            await self._fetcher.aclose()
            self._fetcher = None
