"""Readings from Prometheus: gputop's own series where a node has them, else dcgm-exporter's."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from gputop.feeds.board import Board, Feed
from gputop.feeds.dcgm import DcgmLedgers, node_of
from gputop.feeds.prometheus.client import Prometheus
from gputop.feeds.prometheus.rebuild import (
    CLUSTER_SERIES,
    NODE_SERIES,
    NodeBuilder,
    as_exported,
    build_cluster,
)
from gputop.model.errors import GputopError
from gputop.model.exposition import Sample
from gputop.model.history import STEP_SECONDS, STEPS, Figure
from gputop.model.metrics import PREFIX
from gputop.model.readings import DcgmReading
from gputop.node.dcgm_fields import FIELDS
from gputop.node.dcgm_page import read_samples

EXPIRY_SECONDS = 150
"""Two and a half of Prometheus's default scrape intervals."""

_OURS = frozenset(("node", "node_uid", "pod", "namespace", "container", "exported_node"))


class _Origin(NamedTuple):
    """One exporter, as one replica of Prometheus saw it."""

    labels: Mapping[str, str]
    age_seconds: float

    def sent(self, sample: Sample) -> bool:
        return all(sample.labels.get(key) == value for key, value in self.labels.items())


def _node_of(sample: Sample) -> str:
    return sample.labels.get("exported_node") or sample.labels.get("node", "")


def _named(prometheus: Prometheus, names: Iterable[str], prefix: str = "") -> str:
    return prometheus.select("", f'__name__=~"{prefix}({"|".join(names)})"')


def _dcgm_figure(prometheus: Prometheus, figure: str) -> str:
    """A figure of each card in base units, under whichever name. No pod's row exceeds its card's."""
    return " or ".join(
        f"max by (UUID) ({prometheus.select(name)}) * {field.scale}"
        for name, field in FIELDS.items()
        if field.figure == figure
    )


class PrometheusFeed(Feed):
    name = "prometheus"

    def __init__(self, prometheus: Prometheus) -> None:
        super().__init__()
        self.prometheus = prometheus
        self._ledgers = DcgmLedgers()
        self._took = 0.0

    def interval(self, board: Board) -> float:
        """A server that is slow to answer is asked less often."""
        return min(max(self.prometheus.settings.interval, 4 * self._took), EXPIRY_SECONDS / 2)

    async def read(self, board: Board) -> None:
        prometheus, started = self.prometheus, time.monotonic()
        prometheus.warnings.clear()
        covered = f'label_replace({prometheus.select(PREFIX + "gpu_up")} == 1, "UUID", "$1", "uuid", "(.*)")'
        stamps = " or ".join(
            f"timestamp({prometheus.select(name)})"
            for name, field in FIELDS.items()
            if field.figure in ("used", "utilization_ratio", "temperature_celsius")
        )
        results = await asyncio.gather(
            prometheus.query(_named(prometheus, (*NODE_SERIES, *CLUSTER_SERIES), PREFIX)),
            prometheus.query(f"time() - timestamp({prometheus.select(PREFIX + 'node_exporter_info')})"),
            prometheus.query(f"{_named(prometheus, FIELDS)} unless on (UUID) {covered}"),
            prometheus.query(f"time() - max by (UUID) ({stamps})"),
        )
        ours, ages, theirs, their_ages = results
        await board.objects_ready()
        served = self._post_ours(ours, ages, board)
        await self._post_dcgm(
            theirs, {one.labels.get("UUID", ""): one.value for one in their_ages}, served, board
        )
        self._took = time.monotonic() - started
        self._note(board, [*ages, *theirs], bool(ours))

    def _note(self, board: Board, samples: Sequence[Sample], has_ours: bool) -> None:
        where, warnings = self.prometheus.where, sorted(self.prometheus.warnings)
        clusters = sorted({sample.labels.get("cluster", "") for sample in samples} - {""})
        several = (
            f"{where} holds {len(clusters)} clusters. Choose one: --prometheus-selector "
            f"cluster={''.join(clusters[:1])}"
        )
        board.note("clusters", several if len(clusters) > 1 else None)
        board.note(
            "warnings", f"{where} may have answered in part: {warnings[0][:200]}" if warnings else None
        )
        board.note(
            "nothing", None if samples or has_ours else f"{where} has no gputop_ or DCGM_ series that match."
        )

    def _post_ours(self, samples: Sequence[Sample], ages: Sequence[Sample], board: Board) -> set[str]:
        """Return the nodes whose exporters read their cards."""
        origins = _choose_origins(ages, board)
        builders = {node: NodeBuilder(node) for node in origins}
        of_cluster, demo = [], False
        for sample in samples:
            node = _node_of(sample)
            if sample.name.removeprefix(PREFIX) in CLUSTER_SERIES:
                of_cluster.append(as_exported(sample))
            elif sample.name == PREFIX + "build_info":
                demo |= sample.labels.get("demo") == "true"
            elif node in origins and origins[node].sent(sample):
                with contextlib.suppress(
                    KeyError, ValueError
                ):  # A label was dropped, or is a newer exporter's.
                    builders[node].add(as_exported(sample))
        served = set()
        for node, builder in builders.items():
            try:
                snapshot = builder.build(origins[node].age_seconds, demo)
            except msgspec.ValidationError as error:
                board.fail(node, f"its series in Prometheus cannot be read: {error}")
                continue
            board.put(snapshot, self.name, EXPIRY_SECONDS)
            served |= {node} if any(gpu.up and not gpu.silent for gpu in snapshot.gpus) else set()
        with contextlib.suppress(KeyError):
            single = len({sample.labels.get("cluster") for sample in of_cluster}) == 1
            if single and (cluster := build_cluster(of_cluster, time.time())):
                board.put_cluster(msgspec.structs.replace(cluster, demo=demo), EXPIRY_SECONDS)
        return served

    async def _post_dcgm(
        self, samples: Sequence[Sample], ages: Mapping[str, float], served: set[str], board: Board
    ) -> None:
        readings: dict[str, list[DcgmReading]] = {}
        for cluster in {sample.labels.get("cluster") for sample in samples}:
            for reading in read_samples(
                sample for sample in samples if sample.labels.get("cluster") == cluster
            ):
                readings.setdefault(
                    node_of(reading, board.cluster, "", reading.host or "unnamed"), []
                ).append(reading)
        wanted = {node: found for node, found in readings.items() if node not in served}
        past = await self._past(board) if any(node not in self._ledgers for node in wanted) else {}
        for node, (reading, *namesakes) in wanted.items():
            if namesakes:
                board.fail(node, "several clusters in Prometheus have a node of this name")
                continue
            for card in reading.cards if node not in self._ledgers else ():
                if card.uuid in past:
                    self._ledgers.accountant(node, board).recall(
                        card.uuid, time.monotonic(), *past[card.uuid]
                    )
            age = max((ages.get(card.uuid, 0) for card in reading.cards), default=0)
            try:
                self._ledgers.post(node, reading, board, self.name, EXPIRY_SECONDS, age)
            except GputopError as error:
                board.fail(node, str(error))

    async def _past(self, board: Board) -> dict[str, tuple[float, float | None, float | None]]:
        """For each card of DCGM's: the time covered of the target's window, and its two means."""
        prometheus, window = self.prometheus, math.ceil(board.settings.targets.utilization.window)
        step = max(window // 60, 1)
        busy, encoder = (
            _dcgm_figure(prometheus, figure) for figure in ("utilization_ratio", "encoder_utilization_ratio")
        )
        # `<= 1` drops DCGM's "no value" codes.
        results = await asyncio.gather(
            prometheus.query(f"count_over_time((({busy}) <= 1)[{window}s:{step}s])"),
            prometheus.query(f"avg_over_time((({busy}) <= 1)[{window}s:{step}s])"),
            prometheus.query(f"avg_over_time((({encoder}) <= 1)[{window}s:{step}s])"),
        )
        counts, means, encoding = (
            {one.labels.get("UUID", ""): one.value for one in rows} for rows in results
        )
        return {
            uuid: (min(count * step, window), means.get(uuid), encoding.get(uuid))
            for uuid, count in counts.items()
        }

    async def backfill(self, board: Board) -> None:
        nodes = {gpu.uuid: name for name, reading in board.readings.items() for gpu in reading.snapshot.gpus}
        step = STEP_SECONDS * max(3, len(nodes) // 200)
        end, offset = time.time(), time.monotonic() - time.time()
        for figure, promql in self._graphs().items():
            try:
                found = await self.prometheus.query_range(promql, end - STEPS * STEP_SECONDS, end, step)
            except GputopError as error:
                board.note("history", f"The graphs start empty. {error}")
                return
            for labels, points in found:
                uuid = labels.get("UUID", "")
                for at, ratio in points if uuid in nodes else ():
                    if 0 <= ratio <= 1:
                        board.history.put(nodes[uuid], uuid, figure, at + offset, ratio, step)

    def _graphs(self) -> dict[Figure, str]:
        def ours(name: str) -> str:
            series = self.prometheus.select(PREFIX + name)
            return f'max by (UUID) (label_replace({series}, "UUID", "$1", "uuid", "(.*)"))'

        def theirs(figure: str) -> str:
            return f"({_dcgm_figure(self.prometheus, figure)})"

        total = ours("gpu_memory_total_bytes")
        usable = f"({total} - {ours('gpu_memory_reserved_bytes')} or {total})"
        return {
            "gpu": f"{ours('gpu_utilization_ratio')} or {theirs('utilization_ratio')}",
            "vram": (
                f"{ours('gpu_memory_used_bytes')} / {usable} or {theirs('used')} / ({theirs('used')} + "
                f"{theirs('free')})"
            ),
            "encoder": f"{ours('gpu_encoder_utilization_ratio')} or {theirs('encoder_utilization_ratio')}",
        }


def _choose_origins(ages: Sequence[Sample], board: Board) -> dict[str, _Origin]:
    """Replicas and roll-outs double a node's series. Mixing them would break the ledger, so one is chosen."""
    known = {node.uid for node in board.cluster.nodes.values()} if board.cluster else set()
    origins = {}
    for sample in sorted(ages, key=lambda one: (one.labels.get("node_uid") in known, -one.value)):
        labels = {key: value for key, value in sample.labels.items() if key not in _OURS}
        origins[_node_of(sample)] = _Origin(labels, max(sample.value, 0))
    return origins
