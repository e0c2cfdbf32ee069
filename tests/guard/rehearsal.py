"""The guard's rules on hand-made fleets, one moment after another, with no server and no real time."""

from msgspec.structs import replace

from gputop.guard.journal import Journal
from gputop.guard.modes import policy_modes
from gputop.guard.policies.placement import guard_taints
from gputop.guard.replay import Replay
from gputop.model.fleet import Fleet
from gputop.model.guard import POLICIES
from gputop.model.readings import Xid
from gputop.settings import settings_from
from tests.plan.fleets import NOW

JUST_NOW = "2027-01-15T08:00:00Z"
"""`NOW`, as a pod's start time."""


def xid(code, at=NOW):
    return {"xids": (Xid(code=code, kind="hardware", count=1, last_seen=at),)}


def with_gpu(view, index, **facts):
    gpus = tuple(replace(gpu, **facts) if gpu.index == index else gpu for gpu in view.snapshot.gpus)
    return replace(view, snapshot=replace(view.snapshot, gpus=gpus))


class Rehearsal:
    def __init__(self, policy, **guard):
        """Only `policy` is on. `guard` has the settings under that key."""
        off = {name: {"enabled": False} for name in POLICIES if name != policy}
        settings = settings_from({"guard": off | guard}, "test")
        self.now, self.said, self._new = NOW, [], []
        self.journal = Journal(self._new.append, demo=False)
        self._replay = Replay(settings, policy_modes(settings), self.journal, self.said.append)
        self.pretending = self._replay._pretending

    async def sees(self, *views, seconds=0, step=2, **fleet):
        """Show these nodes for so long, and return what it would do, as `action subject`."""
        self._new.clear()
        end = self.now + seconds
        while True:
            nodes = tuple(replace(view, read_at=view.read_at or self.now) for view in views)
            self.fleet = Fleet(now=self.now, monotonic=self.now, nodes=nodes, **fleet)
            await self._replay.step(self.fleet)
            self.now += step
            if self.now > end:
                return [f"{each.action} {each.subject}" for each in self._new if each.outcome == "would"]

    @property
    def decisions(self):
        return list(self._new)

    @property
    def status(self):
        return self._replay._status.latest

    def reasons(self):
        """Return the code of each decision that stands, by subject."""
        return {each.subject: each.reason for each in self.journal.standing()}

    def taints(self):
        nodes = self.pretending.see(self.fleet).nodes
        return {view.name: found for view in nodes if (found := guard_taints(view.node))}
