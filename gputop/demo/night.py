"""The demo's incident, which comes every night around 03:12 on this machine's clock. All of it is made up.

A batch job leaks until its GPU is full. A neighbour runs out of VRAM, and the job causes an XID. Someone
cordons the node, evicts the job and uncordons it. Later the node's exporter restarts.
"""

from datetime import datetime, time, timedelta
from typing import NamedTuple

import msgspec

from gputop.demo import manifests
from gputop.demo.cluster import SimulatedPod
from gputop.demo.scenario import DemoWorkload
from gputop.model.fleet import FleetEvent
from gputop.model.fleet_events import BY, action_event
from gputop.model.k8s.cordon import CordonRecord
from gputop.model.k8s.objects import Pod
from gputop.util.patches import merge_patch

NODE = "infer-02"
XID = 31
USER = "demo"
_LEAKER = DemoWorkload(
    "ml", "backfill", "Job", ((NODE, 1),), 2000, 0.35, leak_mib_per_second=20, budget="4Gi"
)
_VICTIM = DemoWorkload("serving", "caption", "Job", ((NODE, 1),), 3000, 0.2)
_POD_NUMBER = 1000
"""Such a pod's leak starts when it does."""

# In minutes from the XID.
_VICTIM_RUNS, _LEAKER_RUNS, _CORDONED, _EXPORTER_DOWN = (-42, 28), (-15, 3.5), (2.5, 13), (18, 22)
_CRASHES = (-4, -3, -1, 2)
_REASON = "VRAM leak"


class Night(NamedTuple):
    """One night's incident, by the Unix time of its XID."""

    xid_at: float

    @classmethod
    def nearest(cls, at: float) -> "Night":
        today = datetime.fromtimestamp(at).astimezone().date()
        nights = (datetime.combine(today + timedelta(days), time(3, 12)).timestamp() for days in (-1, 0, 1))
        return cls(min(nights, key=lambda xid_at: abs(xid_at - at)))

    def _time(self, minutes: float) -> float:
        return self.xid_at + 60 * minutes

    def _is_within(self, at: float, minutes: tuple[float, float]) -> bool:
        return self._time(minutes[0]) <= at < self._time(minutes[1])

    @property
    def period(self) -> tuple[float, float]:
        return self._time(_VICTIM_RUNS[0]), self._time(_VICTIM_RUNS[1])

    @property
    def outage(self) -> tuple[float, float]:
        """When the exporter is down. It has then forgotten the XID."""
        return self._time(_EXPORTER_DOWN[0]), self._time(_EXPORTER_DOWN[1])

    def cordon_at(self, at: float) -> CordonRecord | None:
        if not self._is_within(at, _CORDONED):
            return None
        return CordonRecord(
            by=USER, at=datetime.fromtimestamp(self._time(_CORDONED[0])).astimezone(), reason=_REASON
        )

    def actions(self) -> list[FleetEvent]:
        leaker = f"{_LEAKER.namespace}/{manifests.pod_name(_LEAKER, _POD_NUMBER)}"
        done = (
            (_CORDONED[0], "Cordoned", NODE, f"Cordoned ({_REASON})"),
            (_LEAKER_RUNS[1], "Evicted", leaker, "Evicted on request"),
            (_CORDONED[1], "Uncordoned", NODE, "Uncordoned"),
        )
        return [
            action_event(self._time(minutes), action, subject, NODE, f"{what}{BY}{USER}")
            for minutes, action, subject, what in done
        ]

    def pods_at(self, at: float) -> list[SimulatedPod]:
        """Return the pods that only the night has."""
        return [
            self._pod(workload, self._time(runs[0]), slice_number, at)
            for slice_number, (workload, runs) in enumerate(
                ((_VICTIM, _VICTIM_RUNS), (_LEAKER, _LEAKER_RUNS)), 2
            )
            if self._is_within(at, runs)
        ]

    def _pod(self, workload: DemoWorkload, started: float, slice_number: int, at: float) -> SimulatedPod:
        name = manifests.pod_name(workload, _POD_NUMBER)
        uid = manifests.stable_id(name, started)
        status = manifests.running_status(uid, started, None)
        crashes = [self._time(minutes) for minutes in _CRASHES if self._time(minutes) <= at]
        if workload is _VICTIM and crashes:
            crashing = manifests.crash_loop_status(uid, started, crashes[-1] + manifests.CRASH_AGE_SECONDS)
            container = crashing["containerStatuses"][0] | {"restartCount": len(crashes)}
            if at < self._time(_LEAKER_RUNS[1]):
                status = crashing | {"containerStatuses": [container]}
            else:
                status |= {"containerStatuses": [container | {"state": {"running": {}}}]}
        manifest = merge_patch(
            manifests.pod_manifest(workload, name, uid, started),
            {"spec": {"nodeName": NODE}, "status": status},
        )
        device_id = manifests.devices(manifests.BY_NAME[NODE])[0, None][slice_number]
        return SimulatedPod(
            workload, _POD_NUMBER, manifest, msgspec.convert(manifest, Pod), started, [(0, None, device_id)]
        )
