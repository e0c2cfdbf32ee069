"""Parse the pod UID and the container id out of `/proc/PID/cgroup`."""

import re
from collections.abc import Container

# A static pod has a hash of 32 digits for a UID. The systemd driver writes a UID's dashes as underscores.
_POD = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})(?![0-9a-f])")
_CONTAINER = re.compile(r"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])")
# CRI-O's monitor and Kata's sandbox carry an id, but are not the container.
_NOT_CONTAINERS = ("conmon-", "kata_", "kata_overhead/")


def parse_cgroup(text: str, known_uids: Container[str] = ()) -> tuple[str | None, str | None]:
    """Return the pod's UID and the container's id.

    A cluster that runs inside a pod puts several UIDs in one path. The first that is in `known_uids` wins;
    if none is, the outermost does.
    """
    paths = [line.split(":", 2)[-1] for line in text.split("\n")]
    pods = [
        (found[1].replace("_", "-"), _container(path, found.end()))
        for path in paths
        for found in _POD.finditer(path[:4096])  # PATH_MAX
    ]
    if not pods:
        return None, next(filter(None, (_container(path, 0) for path in paths)), None)
    uid = next((uid for uid, _ in pods if uid in known_uids), pods[0][0])
    # On cgroup v1, some controllers stop at the pod.
    return uid, next((container for other, container in pods if other == uid and container), None)


def _container(path: str, start: int) -> str | None:
    found = _CONTAINER.search(path, start, 4096)
    return None if not found or path.endswith(_NOT_CONTAINERS, 0, found.start()) else found[0]
