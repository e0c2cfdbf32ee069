"""Read `/snapshot` from a gputop exporter, which may be older or newer than we are."""

import msgspec

from gputop.feeds.base import Feed
from gputop.feeds.store import ReadingStore
from gputop.feeds.summary import NEWER
from gputop.feeds.validate import decode_snapshot
from gputop.model.feed_capabilities import EXPORTER
from gputop.model.snapshot import SNAPSHOT_VERSION, ClusterSnapshot, NodeSnapshot
from gputop.util.errors import InputError
from gputop.util.http import HttpFetcher, parse_url, redact_url

MAX_SNAPSHOT_BYTES = 8 << 20
TIMEOUT_SECONDS = 10
CLUSTER_EXPIRY_SECONDS = 120


class _Head(msgspec.Struct):
    version: int
    role: str = "node"


def parse_snapshot(data: bytes, what: str) -> NodeSnapshot | ClusterSnapshot:
    try:
        head = msgspec.json.decode(data, type=_Head)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        hint = "Read dcgm-exporter with --dcgm." if b"DCGM_" in data else "Give the exporter's address alone."
        raise InputError(f"{what} is not a gputop exporter's snapshot, or is cut short. {hint}") from None
    try:
        if head.role == "cluster":
            return decode_snapshot(data, ClusterSnapshot)
        return decode_snapshot(data, NodeSnapshot)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        remedy = "Upgrade gputop." if head.version > SNAPSHOT_VERSION else "Upgrade the exporter."
        raise InputError(f"{what} (version {head.version}) cannot be read: {error}. {remedy}") from None


def store_snapshot(
    snapshot: NodeSnapshot | ClusterSnapshot, store: ReadingStore, expiry_seconds: float = 0
) -> None:
    if isinstance(snapshot, ClusterSnapshot):
        store.note("newer", f"The cluster role: {NEWER}" if snapshot.version > SNAPSHOT_VERSION else None)
        store.put_cluster(snapshot, CLUSTER_EXPIRY_SECONDS)
    else:
        store.put(snapshot, "exporter", expiry_seconds, capabilities=EXPORTER)


class ExporterFeed(Feed):
    name = "exporters"

    def __init__(self, address: str) -> None:
        super().__init__()
        url = parse_url(address, "/snapshot")
        if url.path.endswith("/metrics") or not url.path.endswith("snapshot"):
            url = url.copy_with(path=url.path.removesuffix("/metrics").rstrip("/") + "/snapshot")
        self._page = HttpFetcher(url, limit_bytes=MAX_SNAPSHOT_BYTES, timeout=TIMEOUT_SECONDS)

    async def read(self, store: ReadingStore) -> None:
        store_snapshot(parse_snapshot(await self._page.read(), redact_url(self._page.url)), store)

    async def aclose(self) -> None:
        await self._page.aclose()
