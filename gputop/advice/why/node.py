"""Explains a node: what is wrong on it, who causes that, and what to do, best first."""

from collections.abc import Iterator
from shlex import quote

from msgspec.structs import replace

from gputop.advice.doctor.hardware import check_hardware
from gputop.advice.doctor.nodes import check_admission, check_gpu_modes, check_state
from gputop.advice.doctor.operator_changes import check_operator_changes
from gputop.advice.doctor.slices import check_slices
from gputop.advice.silent_nodes import has_unadvertised_gpus
from gputop.advice.why.causes import describe_command, sentence
from gputop.advice.why.crashes import crash_issues
from gputop.advice.why.evidence import NOTHING_READ, BoundEvidence, failed_gpu_pods
from gputop.advice.why.explanation import Explanation, State, summarise_gpu
from gputop.advice.why.fixes import Fixes, drain_step
from gputop.advice.why.frame_rate import FrameRates
from gputop.advice.why.gpu_use import describe_xid
from gputop.advice.why.issues import Issue, IssueKind, NextStep, check_setup
from gputop.advice.why.neighbours import idle_issues, rule_issues
from gputop.advice.why.overload import diagnose_gpus, overload_issues
from gputop.advice.why.surroundings import node_pressure, warning_events
from gputop.model.finding import Finding
from gputop.model.fleet import Fleet, NodeView
from gputop.model.fleet_events import pods_phrase, with_pods, xid_event
from gputop.model.inventory import driver_changing
from gputop.model.k8s.controller_taints import removed_by, updated_by
from gputop.model.k8s.cordon import cordon_note
from gputop.model.operator_state import turned_off_by
from gputop.model.settings import Thresholds
from gputop.model.severity import Severity, rank
from gputop.render.notes import gpu_models
from gputop.util.text import plural
from gputop.util.units import format_duration


def explain_node(
    view: NodeView, fleet: Fleet, thresholds: Thresholds, evidence: BoundEvidence = NOTHING_READ
) -> Explanation:
    fixes = evidence.fixes_for(view, fleet)
    has_gpus = any(other.name == view.name for other in fleet.nodes)
    issues = [
        *_health_issues(view, fleet.now),
        *overload_issues(view, thresholds, fixes),
        *_crash_issues(view, fleet.now, evidence, fixes),
        *(readings_issue(view, fleet) if has_gpus else ()),
        *node_pressure(view),
    ]
    blamed = {issue.caused_by for issue in issues if issue.kind in ("vram", "vram_kill")}
    events = [event for event in evidence.events.items if view.node and event.is_about("Node", view.node)]
    issues += [
        *idle_issues(view, fleet, fixes),
        *(issue for issue in rule_issues(view, fixes) if issue.caused_by not in blamed),
        *(_with_question(issue) for issue in FrameRates(view, fleet).slow_streams()),
        *_xid_issues(view, fleet.now),
        *warning_events(events, fleet.now, describe_command("node", view.name)),
    ]
    is_unfit = any(issue.kind in ("fault", "not_ready", "setup") for issue in issues)
    issues = sorted([*issues, *_cordon_issue(view, is_unfit)], key=lambda issue: rank(issue.severity))
    state: State = "unknown" if view.node is None else "ready" if view.node.ready else "not_ready"
    return Explanation(
        pod="",
        kind="Node",
        state=state,
        summary=_summary(view, issues, has_gpus),
        node=view.name,
        issues=tuple(issues),
        cards=tuple(map(summarise_gpu, diagnose_gpus(view, thresholds, fixes))),
        notes=() if view.pods_complete else ("Not all of the node's pods are visible.",),
    )


def _crash_issues(view: NodeView, now: float, evidence: BoundEvidence, fixes: Fixes) -> Iterator[Issue]:
    """Yield each pod's crash and its cause. The crashes that something else causes come first."""
    crashes = [
        crash_issues(pod, view, now, evidence.logs.get(pod.key), fixes) for pod in failed_gpu_pods(view, now)
    ]
    for issues in sorted(crashes, key=lambda issues: issues[-1].caused_by in (None, *issues[-1].affects)):
        yield from issues


def _summary(view: NodeView, issues: list[Issue], has_gpus: bool) -> str:
    node = f"Node {view.name} ({gpu_models(view) if has_gpus else 'no GPU'})"
    # The cause of a crash is an issue of its own, and not another problem.
    count = sum(
        issue.kind not in ("vram_kill", "nvenc_cap") for issue in issues if issue.severity != Severity.INFO
    )
    if count:
        return f"{node} has {plural(count, 'problem')}."
    if not view.inventory.sharing.traits.has_host_driver:
        return f"{node} shows no problem, but only the virtual machines can read its GPUs."
    return f"{node} shows no problem{'' if has_gpus else ', but its pods were not checked'}."


def _health_issues(view: NodeView, now: float) -> Iterator[Issue]:
    """Yield what doctor's checks of a single node find."""
    checks: dict[IssueKind, tuple[Finding, ...]] = {
        "fault": tuple(finding for finding in check_hardware(view) if finding.check == "card"),
        "not_ready": tuple(finding for finding in check_state(view, now) if finding.check == "node"),
        "setup": (*check_operator_changes(view, ()), *check_slices(view), *check_gpu_modes(view)),
        "rejected": tuple(check_admission(view)),
    }
    faulty = [gpu for gpu in view.gpus if gpu.faulty]
    drained = False
    for kind, findings in checks.items():
        for finding in findings:
            step = _step_of(finding, view)
            is_drain = finding.fix.startswith("gputop drain")
            if finding.check == "persistence" or (is_drain and drained and finding.check == "unhealthy"):
                continue
            drained |= is_drain
            steps = [step] if finding.fix else []
            if finding.severity == Severity.ERROR and kind in ("fault", "not_ready") and not is_drain:
                steps.append(drain_step(view, "repair it"))
            yield Issue(
                kind="fault" if finding.check == "unhealthy" else kind,
                severity=finding.severity,
                message=finding.message,
                details=tuple(
                    describe_xid(gpu, xid, now)
                    for gpu in faulty
                    if finding.message.startswith(f"{gpu.title} ")
                    for xid in gpu.xids
                ),
                affects=tuple(use.key for gpu in faulty for use in gpu.pods) if is_drain else (),
                steps=tuple(steps),
            )
    is_left_out = view.sharing.traits.managed_by or turned_off_by(view.labels) or checks["setup"]
    if view.node and view.node.ready and has_unadvertised_gpus(view.node) and not is_left_out:
        step = check_setup(view.name, "Check its driver and its device plugin.")
        yield Issue(kind="setup", message="It is a GPU node, but advertises no GPU.", steps=(step,))


def _step_of(finding: Finding, view: NodeView) -> NextStep:
    command, _, remark = finding.fix.partition("  # ")
    if command.startswith("gputop drain"):
        when, _, then = remark.rpartition("then ")
        step = drain_step(view, then)
        return replace(step, text=f"{step.text} There is no hurry.") if when else step
    return NextStep(text="Look into it.", command=finding.fix)


def readings_issue(view: NodeView, fleet: Fleet) -> Iterator[Issue]:
    """Yield an issue if a node that should have GPU readings has no current ones."""
    if view.gpus or not view.inventory.sharing.traits.has_host_driver:
        return
    if view.foreign:
        message = f"The readings for {view.name} seem to be another cluster's."
    elif view.stale:
        message = f"The last reading of {view.name} is {format_duration(fleet.age_of(view))} old."
    else:
        message = f"{view.name} has no GPU readings."
    yield Issue(
        kind="no_readings",
        severity=Severity.WARNING,
        message=f"{message} The state of its GPUs is unknown.",
        details=(sentence(view.error),) if view.error else (),
        steps=(check_setup(view.name, "Find out why."),),
    )


def _xid_issues(view: NodeView, now: float) -> Iterator[Issue]:
    """Yield the XIDs of the GPUs that are still fit for work."""
    for gpu in view.gpus:
        for xid in () if gpu.faulty else gpu.xids:
            event = with_pods(xid_event(view.name, gpu, xid), view, now)
            text = "The kernel log names the process. " + (
                "Tell its owner: the GPU itself is fine."
                if xid.kind == "application"
                else "Drain the node if the error repeats."
            )
            yield Issue(
                kind="xid",
                severity=Severity.INFO if xid.kind == "info" else Severity.WARNING,
                message=describe_xid(gpu, xid, now),
                details=(f"Pods on it then: {pods_phrase(event)}.",),
                affects=event.pods,
                steps=(NextStep(text=text, command=f"dmesg -T | grep 'NVRM: Xid'  # on {view.name}"),),
            )


def _with_question(issue: Issue) -> Issue:
    step = NextStep(text="See what holds it back.", command=f"gputop why {quote(issue.affects[0])}")
    return replace(issue, steps=(step,))


def _cordon_issue(view: NodeView, is_unfit: bool) -> Iterator[Issue]:
    node = view.node
    if node is None or not node.spec.unschedulable:
        return
    controller = removed_by(node) or updated_by(node) or ("the GPU Operator" if driver_changing(node) else "")
    if controller:
        step = NextStep(text=f"Wait for {controller}, which is changing or removing the node.")
    elif is_unfit:
        step = NextStep(text="Leave it cordoned until it is repaired.")
    else:
        text = "Uncordon it, once the reason for the cordon has gone."
        step = NextStep(text=text, command=f"gputop uncordon {quote(view.name)}")
    message = sentence(f"It takes no new pods: it was cordoned {cordon_note(node)}")
    severity = Severity.INFO if is_unfit else Severity.WARNING
    yield Issue(kind="cordoned", severity=severity, message=message, steps=(step,))
