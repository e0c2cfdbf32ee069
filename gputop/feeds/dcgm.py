"""dcgm-exporter's readings, put through the ledger here since no gputop exporter has done so."""

import math
import os
import re
import time
from pathlib import Path

from msgspec.structs import replace

from gputop.feeds.board import Board, Feed
from gputop.feeds.cluster import Cluster
from gputop.model.errors import InputError
from gputop.model.readings import DcgmReading
from gputop.node.accountant import Accountant
from gputop.node.dcgm import TIMEOUT_SECONDS, FreezeCheck
from gputop.node.dcgm_page import MAX_PAGE_BYTES, is_exporter_pod, parse_page
from gputop.node.inputs import NodeInputs
from gputop.node.pages import Page, page_url, read_file, shown


class DcgmLedgers:
    """An accountant for each node."""

    def __init__(self) -> None:
        self._nodes: dict[str, tuple[Accountant, FreezeCheck]] = {}

    def __contains__(self, node: str) -> bool:
        return node in self._nodes

    def accountant(self, node: str, board: Board) -> Accountant:
        if node not in self._nodes:
            self._nodes[node] = Accountant(node, board.settings), FreezeCheck()
        return self._nodes[node][0]

    def post(
        self,
        node: str,
        reading: DcgmReading,
        board: Board,
        feed: str,
        expiry_seconds: float = 0,
        age: float = 0,
    ) -> None:
        accountant, now = self.accountant(node, board), time.monotonic()
        self._nodes[node][1].check(reading, now)
        node_object, pods, complete = board.objects_of(node)
        inputs = NodeInputs(dcgm=reading, node=node_object, pods=pods, pods_complete=complete)
        longest_gap = max(expiry_seconds, 2 * board.settings.expiry_seconds)
        snapshot = accountant.account(inputs, now, time.time(), longest_gap)
        # The Node's UID came from the cluster, so it is no evidence of whose readings these are.
        uids = tuple(claim.uid for card in reading.cards for claim in card.claims if claim.uid)
        board.put(replace(snapshot, node_uid="", pod_uids=uids, age_seconds=age), feed, expiry_seconds)

    def forget(self, node: str) -> None:
        self._nodes.pop(node, None)


def node_of(reading: DcgmReading, cluster: Cluster | None, address: str, fallback: str) -> str:
    """The host label names the node, unless the cluster knows better: the label may be a pod's name."""
    host = reading.host
    if cluster is not None and host not in cluster.nodes:
        uids = {claim.uid for card in reading.cards for claim in card.claims}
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
    return "://" not in address and (os.path.exists(address) or not re.fullmatch(r"[^/]+:\d+(/.*)?", address))


class DcgmFeed(Feed):
    name = "dcgm"

    def __init__(self, address: str) -> None:
        super().__init__()
        self._page = Page(page_url(address, "/metrics"), limit_bytes=MAX_PAGE_BYTES, timeout=TIMEOUT_SECONDS)
        self._ledgers = DcgmLedgers()
        self._nodes: list[str] = []

    async def read(self, board: Board) -> None:
        await board.objects_ready()
        url = self._page.url
        readings = parse_page(await self._page.read(), shown(url))
        empty = not readings[0].cards
        board.note(shown(url), f"{shown(url)} answers, but with 0 samples." if empty else None)
        if empty:
            readings *= len(self._nodes)
        else:
            self._nodes = [node_of(one, board.cluster, url.host, url.netloc.decode()) for one in readings]
        for node, reading in zip(self._nodes, readings, strict=True):
            self._ledgers.post(node, reading, board, "dcgm")

    async def aclose(self) -> None:
        await self._page.aclose()


class DcgmFileFeed(Feed):
    """A saved page. It is one moment, so it is read once and never goes stale."""

    name = "dcgm file"

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = Path("/dev/stdin" if path == "-" else path)
        self._readings = parse_page(read_file(self._path, MAX_PAGE_BYTES), path)

    async def read(self, board: Board) -> None:
        await board.objects_ready()
        readings, self._readings = self._readings, []
        for number, reading in enumerate(readings):
            if not reading.cards:
                board.note(str(self._path), f"{self._path} is a dcgm-exporter page with 0 samples.")
                continue
            node = node_of(reading, board.cluster, "", self._path.stem + (f"-{number}" if number else ""))
            if node in board.readings:
                raise InputError(f"{self._path} is a second page for the node {node}, and is left out.")
            DcgmLedgers().post(node, reading, board, "dcgm", math.inf)
