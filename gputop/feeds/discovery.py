"""The default feed: for each node the first source that answers, read through the API server's pod proxy."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from gputop.feeds.board import Board, Feed
from gputop.feeds.cluster import Cluster
from gputop.feeds.dcgm import DcgmLedgers
from gputop.feeds.local import LocalFeed, this_node
from gputop.feeds.snapshots import MAX_SNAPSHOT_BYTES, parse_snapshot, post
from gputop.kube.errors import ApiError
from gputop.model.errors import GputopError
from gputop.model.inventory import is_gpu_node
from gputop.model.objects import Pod
from gputop.model.snapshot import NodeSnapshot
from gputop.node.dcgm import dcgm_port
from gputop.node.dcgm_page import MAX_PAGE_BYTES, parse_page

REQUESTS_PER_SECOND = 20
MOST_AT_ONCE = 64
TIMEOUT_SECONDS = 10
LARGE_FLEET = 100
_RETRY_SECONDS = 15
_CLUSTER_ROLE = ""
"""The cluster role takes its turn among the nodes, under this name."""


def exporter_port(pod: Pod) -> int | None:
    """The port of a gputop exporter, be it a pod of its own or a sidecar; None for any other pod."""
    named = (port for container in pod.all_containers() for port in container.ports if port.name == "gputop")
    labelled = pod.metadata.labels.get("app.kubernetes.io/name") == "gputop-exporter"
    return next((port.container_port for port in named), 9450 if labelled else None)


def is_cluster_role(pod: Pod) -> bool:
    return (
        pod.metadata.labels.get("app.kubernetes.io/component") == "cluster" and exporter_port(pod) is not None
    )


def _serving(pods: Iterable[Pod]) -> list[Pod]:
    """During a roll-out a node has two, and the one that stays goes first."""
    return sorted((pod for pod in pods if pod.status.phase == "Running"), key=lambda pod: pod.terminating)


@dataclass
class _Turn:
    """One node's place in the queue."""

    due: float = 0
    read_from: float = -1
    """When the last finished read began."""
    failed_at: dict[str, float] = field(default_factory=dict)
    """By source, while another stands in for it."""
    slow: bool = False


class DiscoveryFeed(Feed):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__()
        self._cluster = cluster
        self._turns: dict[str, _Turn] = {}
        self._reading: dict[str, asyncio.Task[None]] = {}
        self._ledgers = DcgmLedgers()
        self._local = LocalFeed()
        self._local_node: str | None = None
        self._next_request = 0.0
        self._forbidden: dict[str, float] = {}
        """When the proxy was last refused, by namespace."""

    async def run(self, board: Board) -> None:
        await board.objects_ready()
        await asyncio.gather(self._take_turns(board), self.refresh(board))

    async def read(self, board: Board) -> None:
        """Call every node's turn, and wait until each has had it."""
        await board.objects_ready()
        self._survey(board)
        began = time.monotonic()
        for turn in self._turns.values():
            turn.due = min(turn.due, began)
        while any(turn.read_from < began for turn in self._turns.values()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    async def _take_turns(self, board: Board) -> None:
        surveyed = 0.0
        for count in itertools.count():
            await asyncio.sleep(max(self._next_request - time.monotonic(), 0))
            now = time.monotonic()
            if now - surveyed >= 1:
                self._survey(board)
                surveyed = now
            # Every other request goes to the nodes on screen, if any is due.
            name = None if count % 2 else self._next(board.visible & self._turns.keys(), now)
            if name is None and (name := self._next(self._turns, now)) is None:
                await asyncio.sleep(0.1)
                continue
            turn = self._turns[name]
            turn.due = now + board.settings.interval
            self._reading[name] = asyncio.create_task(self._read_turn(name, turn, board))
            await asyncio.sleep(0)  # It books its request before the next turn is chosen.

    def _survey(self, board: Board) -> None:
        cluster = self._cluster
        names = {name for name, node in cluster.nodes.items() if is_gpu_node(node)} | {_CLUSTER_ROLE}
        if not cluster.nodes_complete:
            names |= cluster.pods_on.keys()
        for name in self._turns.keys() - names - self._reading.keys():
            del self._turns[name]
            self._ledgers.forget(name)
            board.forget(name)
        if names - self._turns.keys():
            self._local_node = this_node(board)
            self._turns |= {name: _Turn() for name in sorted(names - self._turns.keys())}
        large = len(names) - 1 > LARGE_FLEET
        board.note(
            "large",
            f"{len(names) - 1} nodes are slow to read one by one. Try --prometheus." if large else None,
        )

    def _next(self, names: Iterable[str], now: float) -> str | None:
        """The node that has waited longest. Slow ones get half the places at most, to delay no other."""
        busy = len(self._reading)
        due = [
            (turn.due, name)
            for name in names
            if (turn := self._turns[name]).due <= now
            and name not in self._reading
            and not (turn.slow and busy >= MOST_AT_ONCE / 2)
        ]
        return min(due)[1] if due and busy < MOST_AT_ONCE else None

    async def _read_turn(self, name: str, turn: _Turn, board: Board) -> None:
        started = time.monotonic()
        try:
            if name == _CLUSTER_ROLE:
                await self._read_cluster_role(board)
            else:
                await self._read_node(name, turn, board)
        finally:
            turn.read_from, turn.slow = started, time.monotonic() - started > TIMEOUT_SECONDS / 4
            del self._reading[name]

    async def _read_cluster_role(self, board: Board) -> None:
        everywhere = (pod for pods in self._cluster.pods_on.values() for pod in pods.values())
        component = "app.kubernetes.io/component"
        for pod in _serving(
            pod for pod in everywhere if component in pod.metadata.labels and is_cluster_role(pod)
        )[:1]:
            with contextlib.suppress(GputopError):  # The screen's own trackers stand in.
                data = await self._fetch(pod, exporter_port(pod), "snapshot", MAX_SNAPSHOT_BYTES, board)
                post(parse_snapshot(data, pod.key), board)

    async def _read_node(self, name: str, turn: _Turn, board: Board) -> None:
        pods = _serving(self._cluster.pods_of(name))
        sources = {
            "exporter": next((pod for pod in pods if exporter_port(pod) and not is_cluster_role(pod)), None),
            "dcgm": next((pod for pod in pods if dcgm_port(pod)), None),
        }
        found = {kind: pod for kind, pod in sources.items() if pod}
        errors = []
        for kind, pod in found.items():
            last = kind == list(found)[-1] and name != self._local_node
            if not last and time.monotonic() - turn.failed_at.get(kind, -_RETRY_SECONDS) < _RETRY_SECONDS:
                continue
            try:
                await self._read_pod(name, kind, pod, board, last=last)
            except GputopError as error:
                turn.failed_at[kind] = time.monotonic()
                errors.append(f"{pod.key}: {error}")
            else:
                return
        if name == self._local_node:
            await self._local.refresh(board)
            if self._local.error is None:
                return
        turn.failed_at.clear()
        board.fail(
            name, errors[0] if errors else "" if found else "no gputop exporter or dcgm-exporter runs here"
        )

    async def _read_pod(self, name: str, kind: str, pod: Pod, board: Board, *, last: bool) -> None:
        # A round of a large fleet takes long, and nodes off screen get half of the requests.
        expiry = 5 * len(self._turns) / REQUESTS_PER_SECOND + (
            TIMEOUT_SECONDS if self._turns[name].slow else 0
        )
        if kind == "dcgm":
            data = await self._fetch(pod, dcgm_port(pod), "metrics", MAX_PAGE_BYTES, board)
            self._ledgers.post(name, parse_page(data, "the page")[0], board, "dcgm", expiry)
            return
        data = await self._fetch(pod, exporter_port(pod), "snapshot", MAX_SNAPSHOT_BYTES, board)
        snapshot = parse_snapshot(data, "the page")
        if isinstance(snapshot, NodeSnapshot):
            if not last and not any(gpu.up and not gpu.silent for gpu in snapshot.gpus):
                raise GputopError("it reads no card.")
            snapshot = replace(snapshot, node=name)
        post(snapshot, board, expiry)

    async def _fetch(self, pod: Pod, port: int | None, path: str, limit_bytes: int, board: Board) -> bytes:
        now = time.monotonic()
        if now - self._forbidden.get(pod.namespace, -_RETRY_SECONDS) < _RETRY_SECONDS:
            raise GputopError("the pod proxy is forbidden.")
        slot = max(self._next_request, now)
        self._next_request = slot + 1 / REQUESTS_PER_SECOND
        await asyncio.sleep(slot - now)
        url = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}:{port}/proxy/{path}"
        try:
            data = await self._cluster.api.fetch(url, timeout=TIMEOUT_SECONDS, limit_bytes=limit_bytes)
        except ApiError as error:
            if error.status == 403:
                self._forbidden[pod.namespace] = time.monotonic()
                board.note(f"proxy {pod.namespace}", f"Readings are missing. {error}")
            raise
        board.note(f"proxy {pod.namespace}", None)
        return data

    async def aclose(self) -> None:
        tasks = list(self._reading.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._local.aclose()
