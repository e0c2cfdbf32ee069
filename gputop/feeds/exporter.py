"""Read `/snapshot` from a gputop exporter, whose version may be older or newer than this gputop's."""

import msgspec

from gputop.feeds.base import Feed
from gputop.feeds.store import ReadingStore
from gputop.feeds.summary import NEWER
from gputop.feeds.validate_snapshot import decode_snapshot
from gputop.model.feed_capabilities import EXPORTER
from gputop.model.snapshot import SNAPSHOT_VERSION, ClusterSnapshot, NodeSnapshot
from gputop.util.errors import InputError
from gputop.util.http import HttpFetcher, parse_url, redact_url

MAX_SNAPSHOT_BYTES = 8 << 20
TIMEOUT_SECONDS = 10
CLUSTER_EXPIRY_SECONDS = 120


class _SnapshotHeader(msgspec.Struct):
    """The fields of a snapshot that say how to decode the rest."""

    version: int
    role: str = "node"


def parse_snapshot(data: bytes, what: str) -> NodeSnapshot | ClusterSnapshot:
    """Decode a node or cluster exporter's `/snapshot`. `what` names its origin in error messages."""
    try:
        header = msgspec.json.decode(data, type=_SnapshotHeader)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        hint = "Read dcgm-exporter with --dcgm." if b"DCGM_" in data else "Give the exporter's address alone."
        raise InputError(f"{what} is not a gputop exporter's snapshot, or is cut short. {hint}") from None
    try:
        if header.role == "cluster":
            return decode_snapshot(data, ClusterSnapshot)
        return decode_snapshot(data, NodeSnapshot)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        fix = "Upgrade gputop." if header.version > SNAPSHOT_VERSION else "Upgrade the exporter."
        raise InputError(f"{what} (version {header.version}) cannot be read: {error}. {fix}") from None


def store_snapshot(
    snapshot: NodeSnapshot | ClusterSnapshot, store: ReadingStore, expiry_seconds: float = 0
) -> None:
    """Put an exporter's snapshot in the store. `expiry_seconds` applies only to a node's snapshot."""
    if isinstance(snapshot, ClusterSnapshot):
        store.note("newer", f"Cluster: {NEWER}" if snapshot.version > SNAPSHOT_VERSION else None)
        store.put_cluster(snapshot, CLUSTER_EXPIRY_SECONDS)
    else:
        store.put(snapshot, "exporter", expiry_seconds, capabilities=EXPORTER)


class ExporterFeed(Feed):
    """A feed that reads one gputop exporter by its address."""

    name = "exporters"

    def __init__(self, address: str) -> None:
        super().__init__()
        url = parse_url(address, "/snapshot")
        if url.path.endswith("/metrics") or not url.path.endswith("snapshot"):
            url = url.copy_with(path=url.path.removesuffix("/metrics").rstrip("/") + "/snapshot")
        self._fetcher = HttpFetcher(url, limit_bytes=MAX_SNAPSHOT_BYTES, timeout=TIMEOUT_SECONDS)

    async def read(self, store: ReadingStore) -> None:
        store_snapshot(parse_snapshot(await self._fetcher.read(), redact_url(self._fetcher.url)), store)

    async def aclose(self) -> None:
        await self._fetcher.aclose()
