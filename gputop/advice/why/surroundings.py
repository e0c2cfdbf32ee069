"""Looks beyond the GPU: a pod's CPU, RAM, restarts and readiness, its node's conditions, and Events."""

from collections.abc import Iterator

from msgspec.structs import replace

from gputop.advice.why.causes import describe_command, sentence
from gputop.advice.why.evidence import RECENT_SECONDS, BoundEvidence
from gputop.advice.why.guard_events import guard_issues
from gputop.advice.why.issues import Issue, IssueKind, NextStep
from gputop.model.fleet import NodeView
from gputop.model.fleet_events import GUARD_REPORTER
from gputop.model.k8s.crashes import last_exit, restarts
from gputop.model.k8s.events import Event
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_limits import NEAR_LIMIT, limit_of
from gputop.model.k8s.pod_metrics import PodLoad
from gputop.model.k8s.resources import amounts
from gputop.model.severity import Severity
from gputop.util.text import plural
from gputop.util.units import format_ago, format_bytes

_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")
_MAX_EVENTS = 3


def _issue(kind: IssueKind, message: str, text: str, command: str, details: tuple[str, ...] = ()) -> Issue:
    step = NextStep(text=text, command=command)
    return Issue(kind=kind, severity=Severity.WARNING, message=message, details=details, steps=(step,))


def _cores(millicores: int) -> str:
    return f"{round(millicores / 1000, 2):g}"


def pod_surroundings(pod: Pod, view: NodeView, evidence: BoundEvidence, now: float) -> Iterator[Issue]:
    """Yield what may trouble a running pod other than its GPU."""
    describe = describe_command("pod", pod.name, pod.namespace)
    yield from guard_issues(pod, view, evidence, now)
    if evidence.load:
        yield from _load_issues(pod, evidence.load, describe)
    if pod.terminating:
        yield _issue("not_ready", "It is Terminating.", "If it stays so, look at its finalizers.", describe)
    elif (ready := pod.condition("Ready")) and ready.status != "True":
        message = sentence(f"It is not Ready: {ready.message or ready.reason or 'no reason is given'}")
        yield _issue("not_ready", message, "Check its readiness probe.", describe)
    if count := restarts(pod):
        last = last_exit(pod)
        message = f"It has had {plural(count, 'restart')}" + (
            f"; the last exit was {last.reason}" if last else ""
        )
        if last and last.at:
            message += f", {format_ago(last.at, now)}"
        issue = _issue("restarts", f"{message}.", "See the state of its containers.", describe)
        is_old = last is not None and last.at is not None and now - last.at > RECENT_SECONDS
        yield replace(issue, severity=Severity.INFO) if is_old else issue
    yield from node_pressure(view)
    events = [e for e in evidence.events.items if e.is_about("Pod", pod) and e.reporter != GUARD_REPORTER]
    yield from warning_events(events, now, describe)


def _load_issues(pod: Pod, load: PodLoad, describe: str) -> Iterator[Issue]:
    kind, name = pod.workload
    where = "its spec" if kind == "Pod" else f"{kind} {pod.namespace}/{name}"
    cpu = {container: millicores for container, millicores, _ in load.containers}
    if found := _near_limit(pod, "cpu", load.cpu_millicores, cpu):
        who, used, limit = found
        message = f"{who} is at its CPU limit: it uses {_cores(used)} of {_cores(limit)} cores."
        yield _issue("cpu", message, f"Raise the CPU limit in {where}, or find what uses the CPU.", describe)
    ram = {container: size for container, _, size in load.containers}
    if found := _near_limit(pod, "memory", load.memory_bytes, ram):
        who, used, limit = found
        message = f"{who} is near its RAM limit: {format_bytes(used)} of {format_bytes(limit)}."
        yield _issue("ram", message, f"Raise the memory limit in {where} before it is killed.", describe)


def _near_limit(pod: Pod, resource: str, total: int, used: dict[str, int]) -> tuple[str, int, int] | None:
    """Return the container, or else the pod, that is near its limit, with its use and that limit."""
    candidates = [
        (f"Container {each.name}", used.get(each.name, 0), amounts(each.resources.limits).get(resource, 0))
        for each in pod.all_containers()
    ]
    candidates.append(("It", total, limit_of(pod, resource) or 0))
    return next(((who, use, limit) for who, use, limit in candidates if 0 < NEAR_LIMIT * limit <= use), None)


def node_pressure(view: NodeView) -> Iterator[Issue]:
    for condition in view.node.status.conditions if view.node else ():
        if condition.type in _PRESSURES and condition.status == "True":
            message = sentence(
                f"{view.name} has {condition.type}: {condition.message or condition.reason}".rstrip(": ")
            )
            yield _issue(
                "node_pressure", message, "See what uses it up.", describe_command("node", view.name)
            )


def warning_events(events: list[Event], now: float, describe: str) -> Iterator[Issue]:
    """Yield one issue with the latest recent Warning Event of each reason. `events` are oldest first."""
    latest = {
        event.reason: event
        for event in events
        if event.type == "Warning" and now - (event.last_seen or 0) < RECENT_SECONDS
    }
    if shown := sorted(latest.values(), key=lambda event: -(event.last_seen or 0))[:_MAX_EVENTS]:
        details = tuple(
            f"{event.reason}, {format_ago(event.last_seen or 0, now)}: {sentence(event.text)}"
            for event in shown
        )
        yield _issue("event", "It has recent Warning Events.", "Read its Events.", describe, details)


def what_was_checked(pod: Pod, view: NodeView, evidence: BoundEvidence, found: set[str]) -> list[str]:
    """Say what was looked at and is fine, and what could not be seen. `found` has the issues' kinds."""
    fine: dict[str, str] = {}
    unseen = []
    if load := evidence.load:
        cpu, ram = limit_of(pod, "cpu"), limit_of(pod, "memory")
        fine["cpu"] = f"CPU ({_cores(load.cpu_millicores)}{f' of {_cores(cpu)}' if cpu else ''} cores)"
        fine["ram"] = f"RAM ({format_bytes(load.memory_bytes)}{f' of {format_bytes(ram)}' if ram else ''})"
    else:
        unseen.append("CPU and RAM use" + ("" if evidence.is_past else " (no answer from the metrics API)"))
    if not restarts(pod):
        fine["restarts"] = "restarts"
    if pod.ready:
        fine["not_ready"] = "readiness"
    if view.rebuilt:
        unseen += ["readiness", "node pressure"]
    elif view.node:
        fine["node_pressure"] = "node pressure"
    else:
        unseen.append("node pressure (the Node is not visible)")
    if evidence.is_past:
        unseen.append("Events")
    elif evidence.events.missing:
        unseen.append(f"Events ({evidence.events.missing.rstrip('.')})")
    elif "guard" not in found:
        fine["event"] = "Warning Events"
    checked = [title for kind, title in fine.items() if kind not in found]
    return [
        *([f"Also checked, with nothing found: {', '.join(checked)}."] if checked else []),
        *([f"Not checked: {'; '.join(unseen)}."] if unseen else []),
    ]
