"""dcgm-exporter as a source: where it runs, and whether its page is alive."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence

import httpx

from gputop.model.k8s.objects import Pod
from gputop.model.readings import DcgmReading
from gputop.node.sources.dcgm_parser import MAX_PAGE_BYTES, parse_page
from gputop.util.errors import GputopError
from gputop.util.http import HttpFetcher, parse_url, redact_url
from gputop.util.units import format_duration

TIMEOUT_SECONDS = 10
FROZEN_SECONDS = 180
"""Six of dcgm-exporter's default collections."""


def dcgm_port(pod: Pod) -> int | None:
    """The port of a dcgm-exporter pod, from NVIDIA's chart or the GPU Operator; None for any other pod."""
    labels = pod.metadata.labels
    if labels.get("app.kubernetes.io/name") != "dcgm-exporter" and not labels.get("app", "").startswith(
        "nvidia-dcgm-exporter"
    ):
        return None
    ports = (port for container in pod.spec.containers for port in container.ports)
    return next((port.container_port for port in ports if port.name in ("metrics", "gpu-metrics")), 9400)


def find_dcgm(pods: Iterable[Pod]) -> httpx.URL | None:
    for pod in pods:
        if pod.status.phase == "Running" and pod.status.pod_ip and (port := dcgm_port(pod)):
            return httpx.URL(scheme="http", host=pod.status.pod_ip, port=port, path="/metrics")
    return None


class FreezeCheck:
    """The page has no timestamps, so a stuck DCGM looks fresh. But a live card always uses energy."""

    def __init__(self) -> None:
        self._last: object = None
        self._since = 0.0

    def check(self, reading: DcgmReading, now: float) -> None:
        if reading.cards != self._last or not any(card.energy_joules for card in reading.cards):
            self._last, self._since = reading.cards, now
        elif now - self._since > FROZEN_SECONDS:
            raise GputopError(
                f"dcgm-exporter is frozen: no value has changed for over {format_duration(FROZEN_SECONDS)}. "
                "Restart its pod."
            )


class DcgmSource:
    """The page of this node's dcgm-exporter, at a fixed address or wherever `locate` finds it."""

    def __init__(self, locate: Callable[[], httpx.URL | None], node: str, *, direct: bool = False) -> None:
        self.locate = locate
        self._node = node
        self._direct = direct
        self._page: HttpFetcher | None = None
        self._freeze = FreezeCheck()
        self._parsed: tuple[int | None, Sequence[DcgmReading]] = None, ()

    @classmethod
    def at(cls, address: str, node: str) -> "DcgmSource":
        url = parse_url(address, "/metrics")
        return cls(lambda: url, node)

    async def read(self) -> DcgmReading:
        url = self.locate()
        if url is None:
            raise GputopError("No dcgm-exporter pod runs on this node.")
        if self._page is None or self._page.url != url:
            await self.aclose()
            self._page = HttpFetcher(
                url, limit_bytes=MAX_PAGE_BYTES, timeout=TIMEOUT_SECONDS, direct=self._direct
            )
        page = await self._page.read()
        # The page changes every 30 s by default, and a large one must not hold up a scrape.
        if (digest := hash(page)) != self._parsed[0]:
            self._parsed = digest, await asyncio.to_thread(parse_page, page, redact_url(url))
        readings = self._parsed[1]
        ours = [reading for reading in readings if len(readings) == 1 or reading.host == self._node]
        if not ours:
            raise GputopError(f"{redact_url(url)} has several hosts, and {self._node} is none of them.")
        self._freeze.check(ours[0], time.monotonic())
        return ours[0]

    async def aclose(self) -> None:
        if self._page is not None:
            await self._page.aclose()
            self._page = None
