"""Feeds that read dcgm-exporter. They do the attribution themselves, since no gputop exporter has."""

import math
import os
import re
from pathlib import Path

from msgspec.structs import replace

from gputop.feeds.base import Feed
from gputop.feeds.informer import ClusterInformer
from gputop.feeds.store import EMPTY_METRICS, ReadingStore
from gputop.model.feed_capabilities import DCGM
from gputop.model.readings import DcgmReading
from gputop.node.attribution.inputs import NodeInputs
from gputop.node.attribution.usage_tracker import UsageTracker
from gputop.node.sources.dcgm import TIMEOUT_SECONDS, FreezeCheck
from gputop.node.sources.dcgm_parser import MAX_METRICS_BYTES, is_exporter_pod, parse_metrics
from gputop.util.errors import InputError
from gputop.util.files import read_bytes
from gputop.util.http import HttpFetcher, parse_url, redact_url

_LEAST_STEP_SECONDS = 0.001
"""A tracker takes a time that has not advanced for a gap in the readings."""


class DcgmAttributor:
    """A converter from dcgm-exporter readings to snapshots, with a `UsageTracker` for each node."""

    def __init__(self) -> None:
        self._nodes: dict[str, tuple[UsageTracker, FreezeCheck]] = {}
        self._scraped_at: dict[str, float] = {}

    def __contains__(self, node: str) -> bool:
        return node in self._nodes

    def tracker(self, node: str, store: ReadingStore) -> UsageTracker:
        """Return the node's usage tracker, creating it on first use."""
        if node not in self._nodes:
            self._nodes[node] = UsageTracker(node, store.settings), FreezeCheck()
        return self._nodes[node][0]

    def post(
        self,
        node: str,
        reading: DcgmReading,
        store: ReadingStore,
        feed: str,
        expiry_seconds: float = 0,
        age: float = 0,
    ) -> None:
        """Attribute a reading to the node's pods and store the snapshot. Raise if its values are frozen."""
        tracker, now = self.tracker(node, store), store.clock.monotonic()
        self._nodes[node][1].check(reading, now)
        node_object, pods, complete = store.objects_of(node)
        inputs = NodeInputs(dcgm=reading, node=node_object, pods=pods, pods_complete=complete)
        longest_gap = max(expiry_seconds, 2 * store.settings.expiry_seconds)
        # Durations run by when the values were scraped. Prometheus returns one scrape until the next, and
        # reading it for a minute does not show that a GPU was full for a minute.
        scraped_at = max(now - age, self._scraped_at.get(node, -math.inf) + _LEAST_STEP_SECONDS)
        self._scraped_at[node] = scraped_at
        snapshot = tracker.account(inputs, scraped_at, store.clock.time(), longest_gap)
        # The Node's UID came from the cluster, so it cannot show which cluster the readings are from.
        uids = tuple(pod_label.uid for gpu in reading.cards for pod_label in gpu.claims if pod_label.uid)
        store.put(
            replace(snapshot, node_uid="", pod_uids=uids, age_seconds=age),
            feed,
            expiry_seconds,
            capabilities=DCGM,
        )

    def forget(self, node: str) -> None:
        self._nodes.pop(node, None)
        self._scraped_at.pop(node, None)


def node_of(reading: DcgmReading, cluster: ClusterInformer | None, address: str, fallback: str) -> str:
    """Return the name of the node that a reading belongs to.

    The host label usually names the node, but it may be a pod's name. So if no node has that name, the node
    is looked up in the cluster by hostname, and then by pod name, UID or IP.
    """
    host = reading.host
    if cluster is not None and host not in cluster.nodes:
        uids = {pod_label.uid for gpu in reading.cards for pod_label in gpu.claims}
        addresses = {address, host.rpartition(":")[0]} - {"", "127.0.0.1"}
        for name, node in cluster.nodes.items():
            if host and host in (node.metadata.labels.get("kubernetes.io/hostname"), name.partition(".")[0]):
                return name
        for name, pods in cluster.pods_on.items():
            if name and any(
                pod.name == host or pod.uid in uids or (pod.status.pod_ip in addresses and not pod.finished)
                for pod in pods.values()
            ):
                return name
    return host if host and not is_exporter_pod(host) else fallback


def is_file(address: str) -> bool:
    """True if a `--dcgm` argument names a file and not a URL or HOST:PORT."""
    return "://" not in address and (os.path.exists(address) or not re.fullmatch(r"[^/]+:\d+(/.*)?", address))


class DcgmFeed(Feed):
    """A feed that reads one dcgm-exporter by its address."""

    name = "dcgm"

    def __init__(self, address: str) -> None:
        super().__init__()
        self._fetcher = HttpFetcher(
            parse_url(address, "/metrics"), limit_bytes=MAX_METRICS_BYTES, timeout=TIMEOUT_SECONDS
        )
        self._attributor = DcgmAttributor()
        self._nodes: list[str] = []

    async def read(self, store: ReadingStore) -> None:
        await store.objects_ready()
        url = self._fetcher.url
        readings = parse_metrics(await self._fetcher.read(), redact_url(url))
        empty = not readings[0].cards
        store.note(
            EMPTY_METRICS + redact_url(url),
            f"{redact_url(url)} answers, but with 0 samples." if empty else None,
        )
        if empty:
            readings *= len(self._nodes)  # Post the empty reading for each node seen before.
        else:
            self._nodes = [
                node_of(reading, store.cluster, url.host, url.netloc.decode()) for reading in readings
            ]
        for node, reading in zip(self._nodes, readings, strict=True):
            self._attributor.post(node, reading, store, "dcgm")

    async def aclose(self) -> None:
        await self._fetcher.aclose()


def read_saved_metrics(path: Path, limit_bytes: int) -> bytes:
    """Read saved /metrics output. An empty file is an error, although a live exporter may serve nothing."""
    data = read_bytes(path, str(path), limit_bytes)
    if not data.strip():
        raise InputError(f"{path} is empty. Check the command that saved it.")
    return data


class DcgmFileFeed(Feed):
    """A feed that reads saved dcgm-exporter /metrics output. It is read once and never goes stale."""

    name = "dcgm file"

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = Path("/dev/stdin" if path == "-" else path)
        self._readings = parse_metrics(read_saved_metrics(self._path, MAX_METRICS_BYTES), path)

    async def read(self, store: ReadingStore) -> None:
        await store.objects_ready()
        readings, self._readings = self._readings, []
        for number, reading in enumerate(readings):
            if not reading.cards:
                store.note(
                    EMPTY_METRICS + str(self._path), f"{self._path} is dcgm-exporter output with 0 samples."
                )
                continue
            node = node_of(reading, store.cluster, "", self._path.stem + (f"-{number}" if number else ""))
            if node in store.readings:
                raise InputError(f"{self._path} is ignored: node {node} already has a reading.")
            DcgmAttributor().post(node, reading, store, "dcgm", math.inf)
