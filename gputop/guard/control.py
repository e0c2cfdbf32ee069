"""What people do with a cluster's guard, through its Lease: look, pause, resume, and reset the breaker."""

from typing import Literal

import msgspec
from msgspec.structs import replace

from gputop.guard.policies.state import (
    BREAKER_ANNOTATION,
    PAUSE_ANNOTATION,
    STATE_ANNOTATION,
    STATUS_ANNOTATION,
    read_state,
)
from gputop.kube.client import ApiClient
from gputop.kube.errors import ApiError
from gputop.kube.lease import GUARD_NAME, LeaseObject, lease_path, read_lease
from gputop.kube.read_back import Retry
from gputop.kube.writes import Patch, edit_object
from gputop.model.guard import GuardStatus
from gputop.util.clock import Clock
from gputop.util.errors import GputopError
from gputop.util.text import printable
from gputop.util.times import stamp

Switch = Literal["pause", "resume", "reset"]

NO_GUARD = (
    "No guard has led in this cluster. Start one with `gputop guard --publish`, or with the chart's "
    "guard.enabled."
)
_CLOCK_SLACK_SECONDS = 45
"""How far this machine's clock may be ahead of the leader's before the leader seems to be gone."""
_RESULTS: dict[Switch, tuple[str, str]] = {
    "pause": (
        "The guard was paused already.",
        "The guard is paused. It takes its taints off; its cordons stay.",
    ),
    "resume": ("The guard was not paused.", "The guard is no longer paused."),
    "reset": (
        "The breaker was not open.",
        "The breaker is closed. It opens again if a faulty node is still beyond the cordon budget.",
    ),
}


async def read_guard_status(api: ApiClient, now: float) -> GuardStatus | None:
    """Return what the Lease says, or None if no guard has ever led."""
    if (lease := await read_lease(api, GUARD_NAME)) is None:
        return None
    annotations = lease.metadata.annotations
    try:
        status = msgspec.json.decode(annotations.get(STATUS_ANNOTATION, "{}"), type=GuardStatus)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        status = GuardStatus()
    state, is_led = read_state(annotations), lease.seconds_left(now - _CLOCK_SLACK_SECONDS) > 0
    return replace(
        status,
        leader=printable(lease.spec.holder_identity) if is_led else None,
        paused=state.paused or None,
        breaker=state.breaker or None,
        evictions_last_hour=state.removed_in_last_hour(now),
        standing=status.standing if is_led else (),
    )


async def switch_guard(api: ApiClient, switch: Switch, clock: Clock) -> str:
    """Make the change, and return a sentence that says what was read back."""
    paused = f"by {await api.whoami()} at {stamp(clock.time())}"

    def edit(lease: LeaseObject) -> Patch | None:
        state = read_state(lease.metadata.annotations)
        changes: dict[str, str | None] = {}
        if switch == "pause" and not state.paused:
            changes[PAUSE_ANNOTATION] = paused
        elif switch == "resume" and state.paused:
            changes[PAUSE_ANNOTATION] = None
        elif switch == "reset" and state.breaker:
            changes = dict.fromkeys([BREAKER_ANNOTATION, *[STATE_ANNOTATION] * state.is_unreadable])
        return {"metadata": {"annotations": changes}} if changes else None

    try:
        changed = await edit_object(api, lease_path(GUARD_NAME), LeaseObject, edit, {}, Retry(clock=clock))
    except ApiError as error:
        if error.status == 404:
            raise GputopError(NO_GUARD) from None
        raise
    return _RESULTS[switch][changed]
