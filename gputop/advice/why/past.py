"""What `why` does about the past: it answers without fixes, and finds a pod that has gone."""

from contextlib import suppress
from shlex import quote

from msgspec.structs import replace

from gputop.advice.why.explanation import Explanation
from gputop.advice.why.issues import NextStep, ask_about_node
from gputop.feeds.monitor import Monitor
from gputop.history.monitor import past_of
from gputop.model.fleet import Fleet, PendingPod
from gputop.model.k8s.kind_prefixes import pod_name_in
from gputop.util.errors import GputopError, InputError
from gputop.util.text import excerpt
from gputop.util.times import local_time, stamp
from gputop.util.units import format_duration


def as_past(answer: Explanation, fleet: Fleet) -> Explanation:
    """Mark an answer as past and take out its fixes, which would act on today's cluster."""
    if answer.node and answer.state != "waiting":
        step = NextStep(
            text="Collect the evidence from around this time.",
            command=f"gputop incident {quote(answer.node)}",
        )
    else:
        step = NextStep(text="See who held the slices.", command="gputop status")
    return replace(
        answer,
        at=fleet.now,
        past=fleet.past,
        changes=tuple(replace(change, command="") for change in answer.changes),
        nodes=tuple(
            replace(node, changes=tuple(replace(change, command="") for change in node.changes))
            for node in answer.nodes
        ),
        causes=tuple(replace(cause, command="") for cause in answer.causes),
        issues=tuple(replace(issue, steps=()) for issue in answer.issues),
        limits=tuple(replace(limit, fix="", advice="") for limit in answer.limits),
        next_step=step,
    )


def explain_wait(pod: PendingPod) -> Explanation:
    """Explain a Pending pod of which only metrics are left."""
    return Explanation(
        pod=pod.key,
        state="waiting",
        summary=f"{pod.key} had been Pending for {format_duration(pod.waiting_seconds)}.",
        notes=(
            "What it waited for is unknown: Prometheus keeps neither its spec nor the scheduler's message.",
        ),
    )


async def raise_if_gone(monitor: Monitor, fleet: Fleet, name: str, namespace: str | None) -> None:
    """Say where to look for a pod that no longer exists, if the past or an alert's kill still tells of it."""
    wanted_namespace, _, bare = pod_name_in(name).rpartition("/")
    wanted_namespace = wanted_namespace or namespace or ""
    sightings = []
    if past := past_of(monitor):
        with suppress(GputopError):  # The caller's own error stands.
            sightings = await past.last_seen(bare, fleet.now)
    gone = "was gone by then" if fleet.past else "no longer exists"
    for key, at in sorted(sightings, key=lambda sighting: -sighting.at):
        if wanted_namespace in ("", key.partition("/")[0]):
            raise InputError(
                f"{excerpt(key)} {gone}. It was last seen at {local_time(at)}. "
                f"To see it then, run `gputop why {quote(key)} --at {stamp(at)}`."
            )
    for event in fleet.events:
        if event.is_kill and event.subject == f"{wanted_namespace}/{bare}" and event.node:
            raise InputError(
                f"{excerpt(event.subject)} {gone}. On {event.node}, its {event.message}. "
                f"To see that node, run `{ask_about_node(event.node).command}`."
            )
