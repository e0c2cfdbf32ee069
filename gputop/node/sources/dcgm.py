"""dcgm-exporter as a source: find its pod, scrape it, and detect frozen metrics."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence

import httpx

from gputop.model.k8s.objects import Pod
from gputop.model.readings import DcgmReading
from gputop.node.sources.dcgm_parser import MAX_METRICS_BYTES, parse_metrics
from gputop.util.errors import GputopError
from gputop.util.http import HttpFetcher, parse_url, redact_url
from gputop.util.units import format_duration

TIMEOUT_SECONDS = 10
FROZEN_SECONDS = 180
"""Six of dcgm-exporter's default collection intervals."""


def dcgm_port(pod: Pod) -> int | None:
    """The port of a dcgm-exporter pod, from NVIDIA's chart or the GPU Operator; None for any other pod."""
    labels = pod.metadata.labels
    from_chart = labels.get("app.kubernetes.io/name") == "dcgm-exporter"
    if not from_chart and not labels.get("app", "").startswith("nvidia-dcgm-exporter"):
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
    """Detects a dcgm-exporter whose values have stopped changing.

    Its metrics have no timestamps, so a stuck DCGM looks fresh. But a working GPU always uses energy.
    """

    def __init__(self) -> None:
        self._last_gpus: object = None
        self._unchanged_since = 0.0

    def check(self, reading: DcgmReading, now: float) -> None:
        """Raise `GputopError` if the readings have not changed for over `FROZEN_SECONDS`."""
        if reading.cards != self._last_gpus or not any(gpu.energy_joules for gpu in reading.cards):
            self._last_gpus, self._unchanged_since = reading.cards, now
        elif now - self._unchanged_since > FROZEN_SECONDS:
            raise GputopError(
                f"dcgm-exporter is frozen: no value has changed for over {format_duration(FROZEN_SECONDS)}. "
                "Restart its pod."
            )


class DcgmSource:
    """Scrapes this node's dcgm-exporter, at a fixed address or wherever `locate` finds it."""

    def __init__(self, locate: Callable[[], httpx.URL | None], node: str, *, direct: bool = False) -> None:
        self.locate = locate
        self._node = node
        self._direct = direct
        self._fetcher: HttpFetcher | None = None
        self._freeze_check = FreezeCheck()
        self._parsed: tuple[int | None, Sequence[DcgmReading]] = None, ()

    @classmethod
    def at(cls, address: str, node: str) -> "DcgmSource":
        """Create a source for a fixed address."""
        url = parse_url(address, "/metrics")
        return cls(lambda: url, node)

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
        readings = self._parsed[1]
        of_node = [reading for reading in readings if len(readings) == 1 or reading.host == self._node]
        if not of_node:
            raise GputopError(f"{redact_url(url)} reports several hosts, but not {self._node}.")
        self._freeze_check.check(of_node[0], time.monotonic())
        return of_node[0]

    async def aclose(self) -> None:
        if self._fetcher is not None:
            await self._fetcher.aclose()
            self._fetcher = None
