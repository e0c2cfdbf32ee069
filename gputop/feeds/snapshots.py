"""Read `/snapshot` from a gputop exporter, which may be older or newer than we are."""

import operator
import re
from typing import Any

import msgspec

from gputop.feeds.board import Board, Feed
from gputop.feeds.bounds import bounded, without_impossible_memory
from gputop.model.errors import InputError
from gputop.model.snapshot import SNAPSHOT_VERSION, ClusterSnapshot, NodeSnapshot, Problem
from gputop.node.pages import Page, page_url, shown

MAX_SNAPSHOT_BYTES = 8 << 20
TIMEOUT_SECONDS = 10
CLUSTER_EXPIRY_SECONDS = 120

_MOST_REPAIRS = 200
_IMPOSSIBLE = Problem(
    kind="impossible", message="Its exporter sent impossible figures, which count as unknown. Read its log."
)
_OUT_OF_RANGE = re.compile(r"Expected `(int|float)` [<>]=")
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")


class _Head(msgspec.Struct):
    version: int
    role: str = "node"


def parse_snapshot(data: bytes, what: str) -> NodeSnapshot | ClusterSnapshot:
    try:
        head = msgspec.json.decode(data, type=_Head)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        hint = "Read dcgm-exporter with --dcgm." if b"DCGM_" in data else "Give the exporter's address alone."
        raise InputError(f"{what} is not a gputop exporter's snapshot, or is cut short. {hint}") from None
    kind: type[NodeSnapshot | ClusterSnapshot] = ClusterSnapshot if head.role == "cluster" else NodeSnapshot
    try:
        try:
            msgspec.json.decode(data, type=bounded(kind))
            snapshot, possible = msgspec.json.decode(data, type=kind), True
        except msgspec.ValidationError:
            tree = msgspec.json.decode(data)
            possible = _repair(tree, bounded(kind))
            snapshot = msgspec.convert(tree, kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        remedy = "Upgrade gputop." if head.version > SNAPSHOT_VERSION else "Upgrade the exporter."
        raise InputError(f"{what} (version {head.version}) cannot be read: {error}. {remedy}") from None
    if isinstance(snapshot, ClusterSnapshot):
        return snapshot
    gpus = tuple(map(without_impossible_memory, snapshot.gpus))
    if possible and all(map(operator.is_, gpus, snapshot.gpus)):
        return snapshot
    return msgspec.structs.replace(snapshot, gpus=gpus, problems=(*snapshot.problems, _IMPOSSIBLE))


def _repair(tree: Any, kind: type) -> bool:
    """An impossible figure, or a word that only a newer exporter knows, costs that value alone.

    Returns whether every figure was possible.
    """
    possible = True
    for _ in range(_MOST_REPAIRS):
        try:
            msgspec.convert(tree, kind)
            return possible
        except msgspec.ValidationError as error:
            complaint, _, path = str(error).rpartition(" - at `$")
            out_of_range = _OUT_OF_RANGE.match(complaint)
            # Without its age, a reading would pass for new.
            if not (out_of_range or complaint.startswith("Invalid enum value")) or path == ".age_seconds`":
                raise
            possible = possible and not out_of_range
            # The path does not name a key of a map, so the whole map goes.
            *parents, last = (name or int(index) for name, index in _STEP.findall(path.partition("[...]")[0]))
            holder = tree
            for step in parents:
                holder = holder[step]
            del holder[last]
    raise msgspec.ValidationError(f"it has over {_MOST_REPAIRS} values that are impossible or unknown")


def post(snapshot: NodeSnapshot | ClusterSnapshot, board: Board, expiry_seconds: float = 0) -> None:
    if snapshot.version > SNAPSHOT_VERSION:
        board.note(
            "newer", "An exporter is newer than this gputop, so some figures may be missing. Upgrade gputop."
        )
    if isinstance(snapshot, ClusterSnapshot):
        board.put_cluster(snapshot, CLUSTER_EXPIRY_SECONDS)
    else:
        board.put(snapshot, "exporter", expiry_seconds)


class ExporterFeed(Feed):
    name = "exporters"

    def __init__(self, address: str) -> None:
        super().__init__()
        url = page_url(address, "/snapshot")
        if url.path.endswith("/metrics") or not url.path.endswith("snapshot"):
            url = url.copy_with(path=url.path.removesuffix("/metrics").rstrip("/") + "/snapshot")
        self._page = Page(url, limit_bytes=MAX_SNAPSHOT_BYTES, timeout=TIMEOUT_SECONDS)

    async def read(self, board: Board) -> None:
        post(parse_snapshot(await self._page.read(), shown(self._page.url)), board)

    async def aclose(self) -> None:
        await self._page.aclose()
