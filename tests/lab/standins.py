"""Stand-in kubelets for all nodes: they run no container, but report pods as a kubelet would.

A pod that is bound to a node becomes Running and Ready, and one that is deleted goes at once.
These annotations change that, and may be set or removed at any time.
"""

import itertools
import json
import threading
from datetime import UTC, datetime

import httpx

HOLD = "lab/hold"
"""`true`: stays Terminating."""
READY = "lab/ready"
"""`false`: Running, but not Ready."""
IP = "lab/ip"
MANUAL = "lab/manual"
"""`true`: its status is the test's to write."""


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Kubelets(threading.Thread):
    def __init__(self, client, host_ip, network):
        super().__init__(daemon=True)
        self._client = client
        self._host_ip = host_ip
        self._addresses = itertools.cycle(f"{network}.{number}" for number in range(100, 250))
        self.stopping = threading.Event()

    def run(self):
        # With no resourceVersion a watch starts with the present state, so a failure loses nothing.
        query = {"watch": "1", "fieldSelector": "spec.nodeName!="}
        with self._client:
            while not self.stopping.wait(0.2):
                try:
                    with self._client.stream("GET", "/api/v1/pods", params=query, timeout=None) as response:
                        for line in response.raise_for_status().iter_lines():
                            event = json.loads(line)
                            if event["type"] in ("ADDED", "MODIFIED"):
                                self._tend(event["object"])
                except (httpx.HTTPError, OSError, json.JSONDecodeError):
                    continue

    def _tend(self, pod):
        meta = pod["metadata"]
        notes = meta.get("annotations", {})
        path = f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}"
        if "deletionTimestamp" in meta:
            if notes.get(HOLD) != "true" and meta.get("deletionGracePeriodSeconds"):
                self._write("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}})
        elif notes.get(MANUAL) != "true" and (status := self._next_status(pod, notes)):
            # With the version, a write that the test made meanwhile wins; its event brings us back here.
            patch = {"metadata": {"resourceVersion": meta["resourceVersion"]}, "status": status}
            self._write("PATCH", path + "/status", patch)

    def _write(self, method, path, body):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self._client.request(method, path, json=body, headers={"Content-Type": kind})
        if response.status_code == 429 or response.is_server_error:
            response.raise_for_status()

    def _next_status(self, pod, notes):
        status, ready = pod["status"], notes.get(READY) != "false"
        conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
        settled = conditions.get("Ready", {}).get("status") == str(ready)
        if settled or status["phase"] in ("Succeeded", "Failed"):
            return None
        wanted = {"PodScheduled": True, "Initialized": True, "ContainersReady": ready, "Ready": ready}
        for kind, value in wanted.items():
            if conditions.get(kind, {}).get("status") != str(value):
                conditions[kind] = {"type": kind, "status": str(value), "lastTransitionTime": now()}
        address = status.get("podIP") or notes.get(IP) or next(self._addresses)
        containers = status.get("containerStatuses") or [
            {
                "name": container["name"],
                "image": container["image"],
                "imageID": "",
                "containerID": f"containerd://{pod['metadata']['uid'].replace('-', '')}{index:032x}",
                "started": True,
                "restartCount": 0,
                "state": {"running": {"startedAt": now()}},
            }
            for index, container in enumerate(pod["spec"]["containers"])
        ]
        return {
            "phase": "Running",
            "startTime": status.get("startTime") or now(),
            "hostIP": self._host_ip,
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": list(conditions.values()),
            "containerStatuses": [container | {"ready": ready} for container in containers],
        }
