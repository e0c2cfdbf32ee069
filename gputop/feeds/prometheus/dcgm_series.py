"""dcgm-exporter's series in Prometheus, for the cards that no gputop exporter reads."""

import asyncio
import math
from collections.abc import Iterator, Mapping, Sequence

from gputop.feeds.dcgm import DcgmAttributor, node_of
from gputop.feeds.prometheus.batches import ScrapeTarget, any_of
from gputop.feeds.prometheus.client import Prometheus
from gputop.feeds.store import ReadingStore
from gputop.model.metrics import PREFIX
from gputop.model.readings import DcgmReading
from gputop.node.sources.dcgm_fields import FIELDS
from gputop.node.sources.dcgm_parser import host_of, read_samples
from gputop.util.errors import GputopError
from gputop.util.exposition import Sample

_ON_EVERY_PAGE = [
    name
    for name, field in FIELDS.items()
    if field.figure in ("used", "utilization_ratio", "temperature_celsius")
]
_Past = dict[str, tuple[float, float | None, float | None]]


def dcgm_expression(prometheus: Prometheus, figure: str, *matchers: str) -> str:
    """A figure of each card in base units, under whichever name. No pod's row exceeds its card's."""
    spellings = (
        f"max by (UUID) ({prometheus.select(name, *matchers)}) * {field.scale}"
        for name, field in FIELDS.items()
        if field.figure == figure
    )
    return f"({' or '.join(spellings)})"


def _by_card(samples: Sequence[Sample]) -> dict[str, float]:
    return {sample.labels.get("UUID", ""): sample.value for sample in samples}


class DcgmSeries:
    def __init__(self, prometheus: Prometheus) -> None:
        self._prometheus = prometheus
        self._attributor = DcgmAttributor()
        self._namesakes: set[str] = set()

    def forget(self, node: str) -> None:
        self._attributor.forget(node)

    def _uncovered(self, names: Sequence[str], *matchers: str) -> str:
        select = self._prometheus.select
        covered = f'label_replace({select(PREFIX + "gpu_up")} == 1, "UUID", "$1", "uuid", "(.*)")'
        return f"({select('', any_of('__name__', names), *matchers)} unless on (UUID) {covered})"

    async def survey(self, store: ReadingStore) -> list[ScrapeTarget]:
        labels = "cluster, instance, Hostname, hostname, node, kubernetes_node"
        found = await self._prometheus.query(f"count by ({labels}) {self._uncovered(_ON_EVERY_PAGE)}")
        targets, clusters = [], dict[str, set[str]]()
        for sample in found:
            host = host_of(sample.labels)
            node = host if store.cluster is None or host in store.cluster.nodes else ""
            targets.append(
                ScrapeTarget(node, sample.labels.get("instance", ""), sample.labels.get("cluster", ""))
            )
            clusters.setdefault(host, set()).add(targets[-1].cluster)
        self._namesakes = {host for host, its in clusters.items() if len(its) > 1}
        return targets

    async def read(
        self, targets: Sequence[ScrapeTarget], store: ReadingStore, expiry_seconds: float
    ) -> Iterator[None]:
        """Ask for some exporters. Each step through the result posts one node."""
        prometheus, instances = self._prometheus, any_of("instance", (target.key for target in targets))
        stamps = " or ".join(f"timestamp({prometheus.select(name, instances)})" for name in _ON_EVERY_PAGE)
        samples, ages = await asyncio.gather(
            prometheus.query(self._uncovered(list(FIELDS), instances)),
            prometheus.query(f"time() - max by (UUID) ({stamps})"),
        )
        readings = {
            node_of(reading, store.cluster, "", reading.host or "unnamed"): reading
            for reading in read_samples(samples)
        }
        new = any(node not in self._attributor for node in readings)
        past = await self._past(instances, store) if new else {}
        return self._post(readings, _by_card(ages), past, store, expiry_seconds)

    def _post(
        self,
        readings: Mapping[str, DcgmReading],
        ages: Mapping[str, float],
        past: _Past,
        store: ReadingStore,
        expiry_seconds: float,
    ) -> Iterator[None]:
        for node, reading in readings.items():
            yield
            held = store.readings.get(node)
            # Its own exporter has lost a card that DCGM still lists, and knows more of the others.
            if (
                held
                and held.snapshot.sources
                and held.expires_at > store.clock.monotonic()
                and any(gpu.up and not gpu.silent for gpu in held.snapshot.gpus)
            ):
                continue
            if reading.host in self._namesakes:
                store.fail(node, "several clusters in Prometheus have a node of this name")
                continue
            for card in reading.cards if node not in self._attributor else ():
                if card.uuid in past:
                    self._attributor.tracker(node, store).recall(
                        card.uuid, store.clock.monotonic(), *past[card.uuid]
                    )
            age = max((ages.get(card.uuid, 0) for card in reading.cards), default=0)
            try:
                self._attributor.post(node, reading, store, "prometheus", expiry_seconds, age)
            except GputopError as error:
                store.fail(node, str(error))

    async def _past(self, instances: str, store: ReadingStore) -> _Past:
        """For each card: the time covered of the target's window, and its two means over that time."""
        prometheus, window = self._prometheus, math.ceil(store.settings.targets.utilization.window)
        step = max(window // 60, 1)
        # `<= 1` drops DCGM's "no value" codes.
        busy, encoder = (
            f"({dcgm_expression(prometheus, figure, instances)} <= 1)[{window}s:{step}s]"
            for figure in ("utilization_ratio", "encoder_utilization_ratio")
        )
        queries = (f"count_over_time({busy})", f"avg_over_time({busy})", f"avg_over_time({encoder})")
        counts, means, encoding = map(_by_card, await asyncio.gather(*map(prometheus.query, queries)))
        return {
            uuid: (min(count * step, window), means.get(uuid), encoding.get(uuid))
            for uuid, count in counts.items()
        }
