"""A real control plane whose pods use simulated GPUs, and the real guard on it, for the guard's benchmarks.

A pod's annotations say what it takes. The device plugin's choice of a GPU, and the exporters, are simulated.
"""

import json
import random
import signal
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

import httpx
import msgspec
import yaml

from gputop.model.readings import Xid
from gputop.model.snapshot import Gpu, NodeSnapshot, PodUse
from tests.lab.controlplane import GPU, ControlPlane, pod_template
from tests.lab.exporter import BIN
from tests.lab.mock import serve
from tests.lab.processes import wait_for

GIB = 2**30
GPU_GIB, SLICES, FULL = 24, 8, 0.95
INTERVAL = 2
"""The exporters' default."""
START_SECONDS = 1
"""How long after its binding a pod takes its VRAM."""
SETS = "/apis/apps/v1/namespaces/default/replicasets"


@dataclass
class Session:
    name: str
    uid: str
    gib: float
    streams: bool
    leak_gib_per_second: float
    bound_at: float
    held_gib: float = 0

    def wanted_gib(self, now):
        return self.gib + self.leak_gib_per_second * (now - self.bound_at)


@dataclass
class Card:
    uuid: str
    sessions: dict = field(default_factory=dict)
    host_gib: float = 0
    xid: Xid | None = None
    full_since: float | None = None

    @property
    def used_gib(self):
        return self.host_gib + sum(session.held_gib for session in self.sessions.values())

    def has_room(self, gib, now):
        wanted = self.host_gib + sum(session.wanted_gib(now) for session in self.sessions.values())
        return len(self.sessions) < SLICES and wanted + gib <= FULL * GPU_GIB

    def advance(self, now):
        """Each session takes what it wants, or what is left."""
        for session in self.sessions.values():
            if now - session.bound_at >= START_SECONDS:
                session.held_gib = min(session.wanted_gib(now), session.held_gib + GPU_GIB - self.used_gib)
        self.full_since = (self.full_since or now) if self.used_gib > FULL * GPU_GIB else None

    def reading(self, index, now, speed):
        is_lost = self.xid is not None and self.xid.code == 79
        uses = tuple(
            PodUse(
                namespace="default",
                name=session.name,
                uid=session.uid,
                slice_count=1,
                memory_used_bytes=None if is_lost else int(session.held_gib * GIB),
                memory_budget_bytes=int((4 if session.leak_gib_per_second else GPU_GIB / SLICES) * GIB),
                budget_kind="explicit" if session.leak_gib_per_second else "fair_share",
                streaming=None if is_lost else session.streams,
                encoder_fps=60 if session.streams and not self.xid else None,
                state="active",
                quiet_seconds=0,
            )
            for session in self.sessions.values()
        )
        return Gpu(
            uuid=self.uuid,
            index=index,
            sharing="time-slicing",
            replicas=SLICES,
            sessions=len(uses),
            pods=uses,
            up=not is_lost,
            xids=(self.xid,) if self.xid else (),
            suspect=f"XID {self.xid.code}" if self.xid else "",
            memory_total_bytes=GPU_GIB * GIB,
            memory_used_bytes=None if is_lost else int(self.used_gib * GIB),
            nearly_full_seconds=speed * (now - (self.full_since or now)),
        )


class GuardedFleet(ExitStack):
    """Override the `on_` methods to count things. They are called with the lock held."""

    speed = 1
    """How much faster the exporters' clocks run, by which they time a full GPU."""

    def __init__(self, folder, nodes, gpus, seed=1):
        super().__init__()
        self.folder, self.lock = folder, threading.RLock()
        self.pending = {}
        """The GiB of each pod for which the scheduler has found no node, by uid."""
        self._chance, self._stopping = random.Random(seed), threading.Event()
        self._placed, self._snapshots = {}, {}
        self.cluster = ControlPlane(folder)
        self.callback(self.cluster.stop)
        self.cluster.start()
        self.cluster.reset()
        self.cluster.run_controllers(True)
        names = [f"gpu-{number:02}" for number in range(nodes)]
        self.cards = {name: [Card(f"GPU-{name}-{index}") for index in range(gpus)] for name in names}
        labels = {f"{GPU}.count": str(gpus), f"{GPU}.replicas": str(SLICES)}
        self._uids = {
            name: self.cluster.add_node(name, gpus * SLICES, labels=labels)["metadata"]["uid"]
            for name in names
        }
        wait_for(lambda: not any(self.taints(name) for name in names))
        self._url = self.enter_context(serve(self._serve)).url
        self.callback(self._stopping.set)
        for work in (self._watch_pods, self._tick):
            threading.Thread(target=work, daemon=True).start()
        wait_for(lambda: len(self._snapshots) == nodes)

    def on_bound(self, session, node, card, now): ...

    def on_evicted(self, session, card): ...

    def on_tick(self, seconds, now): ...

    def taints(self, node):
        return self.cluster.node(node)["spec"].get("taints", [])

    def log_in(self, workload, key, gib, *, streams=False, leak=0, spec=None):
        """Start a session: a ReplicaSet of one pod. Those of one `workload` look like one Deployment's."""
        labels = {"session": key, "pod-template-hash": key}
        template = pod_template(
            labels=labels, annotations={"lab/use": json.dumps([gib, streams, leak])}, spec=spec
        )
        body = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
        self.cluster.request("POST", SETS, {"metadata": {"name": f"{workload}-{key}"}, "spec": body})

    def log_out(self, workload, key):
        self.cluster.request("DELETE", f"{SETS}/{workload}-{key}")
        self.cluster.request("DELETE", f"/api/v1/namespaces/default/pods?labelSelector=session={key}")

    def fail(self, node, code):
        """After an XID, the device plugin marks one slice of the GPU as unhealthy."""
        with self.lock:
            self.cards[node][0].xid = Xid(code=code, kind="hardware", count=1, last_seen=time.time())
        healthy = {GPU: str(len(self.cards[node]) * SLICES - 1)}
        self.cluster.request("PATCH", f"/api/v1/nodes/{node}/status", {"status": {"allocatable": healthy}})

    @contextmanager
    def guard(self, settings=None, *, kubeconfig=None, env=None):
        """Run `gputop guard --act all`, and yield its process once it leads."""
        # Sessions come about 60 times as fast as in life, so the hour of scheduling history is a minute.
        targets = {"scheduling": {"window": "1m"}}
        config = self.folder / "settings.yaml"
        config.write_text(yaml.safe_dump({"guard": settings or {}, "targets": targets}))
        words = [f"--kubeconfig={kubeconfig or self.cluster.kubeconfig}", f"--config={config}", "--act=all"]
        words += [f"--exporter={self._url}/{name}/snapshot" for name in self.cards]
        log = self.folder / "guard.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [BIN / "gputop", "guard", *words], stdout=output, stderr=output, env=env
            )
        try:
            wait_for(lambda: "This guard leads" in log.read_text())
            yield process
            assert process.poll() is None, log.read_text()
        finally:
            process.send_signal(signal.SIGTERM)
            process.wait(60)

    def _serve(self, request):
        snapshot, taken_at = self._snapshots[request.path.split("/")[1]]
        return msgspec.json.encode(msgspec.structs.replace(snapshot, age_seconds=time.monotonic() - taken_at))

    def _tick(self):
        last = time.monotonic()
        due = {name: last + self._chance.uniform(0, INTERVAL) for name in self.cards}
        while not self._stopping.wait(0.05):
            with self.lock:
                now = time.monotonic()
                for name, cards in self.cards.items():
                    for card in cards:
                        card.advance(now)
                    if now >= due[name]:
                        due[name] += INTERVAL
                        gpus = tuple(card.reading(index, now, self.speed) for index, card in enumerate(cards))
                        snapshot = NodeSnapshot(node=name, node_uid=self._uids[name], gpus=gpus, demo=True)
                        self._snapshots[name] = snapshot, now
                self.on_tick(now - last, now)
            last = now

    def _watch_pods(self):
        cluster = self.cluster
        with (
            suppress(httpx.HTTPError),
            httpx.stream(
                "GET",
                f"{cluster.server}/api/v1/pods?watch=1&timeoutSeconds=86400",
                headers={"Authorization": f"Bearer {cluster.token}"},
                verify=ssl.create_default_context(cafile=cluster.authority.cert),
                timeout=None,
                trust_env=False,
            ) as response,
        ):
            for line in response.iter_lines():
                event = json.loads(line)
                with self.lock:
                    self._pod_changed(event["object"], is_gone=event["type"] == "DELETED")

    def _pod_changed(self, pod, *, is_gone):
        meta, node, now = pod["metadata"], pod["spec"].get("nodeName"), time.monotonic()
        uid, use = meta["uid"], json.loads(meta["annotations"]["lab/use"])
        self.pending.pop(uid, None)
        if is_gone:
            if card := self._placed.pop(uid, None):
                session = card.sessions.pop(uid)
                if any(each["type"] == "DisruptionTarget" for each in pod["status"].get("conditions", ())):
                    self.on_evicted(session, card)
        elif not node:
            if any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ())):
                self.pending[uid] = use[0]
        elif uid not in self._placed:
            # As the device plugin does: the GPU with the fewest slices held, and any of them in a tie.
            card = min(self.cards[node], key=lambda card: (len(card.sessions), self._chance.random()))
            session = Session(meta["name"], uid, *use, bound_at=now)
            self.on_bound(session, node, card, now)
            self._placed[uid], card.sessions[uid] = card, session
