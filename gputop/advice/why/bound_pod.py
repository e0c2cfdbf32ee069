"""Explains a pod that has a node: whether it crashes, what limits it, and whom it endangers."""

from collections.abc import Iterator

from msgspec.structs import replace

from gputop.advice.why.crashes import crash_issues
from gputop.advice.why.evidence import NOTHING_READ, BoundEvidence, failed_gpu_pods
from gputop.advice.why.explanation import Explanation, summarise_gpu
from gputop.advice.why.faults import other_faults
from gputop.advice.why.fixes import Fixes
from gputop.advice.why.fractions import reservation_verdict
from gputop.advice.why.frame_rate import FrameRates
from gputop.advice.why.gpu_use import describe_xid, gpus_of
from gputop.advice.why.issues import Issue, IssueKind, read_own_log
from gputop.advice.why.neighbours import idle_issues, rule_issues
from gputop.advice.why.node import readings_issue
from gputop.advice.why.not_running import explain_not_running, node_not_ready, waiting_issues
from gputop.advice.why.running import Bottleneck, GpuDiagnosis
from gputop.advice.why.surroundings import pod_surroundings, what_was_checked
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.objects import Pod
from gputop.model.settings import Thresholds
from gputop.model.severity import Severity, rank
from gputop.model.sharing.mode_table import SharingMode
from gputop.model.snapshot import Gpu
from gputop.util.text import name_list

_BOTTLENECK_TITLES = {"fault": "a faulty GPU", "vram": "VRAM", "encoder": "the encoder"}
_IN_SUMMARY: dict[IssueKind, str] = {
    "crash": "it has crashed lately",
    "frame_rate": "its frame rate is low",
    "cpu": "it is at its CPU limit",
    "ram": "it is near its RAM limit",
    "over_budget": "it is over its VRAM budget",
    "no_slice": "it holds no slice",
    "idle": "it is idle",
}


def view_of(key: str, pod: Pod | None, fleet: Fleet) -> NodeView:
    """Return the pod's node. `pod` is None if the pod is known only from the readings."""
    if pod is None:
        return next(
            view for view in fleet.nodes if any(use.key == key for gpu in view.last_gpus for use in gpu.pods)
        )
    return fleet.by_name.get(pod.spec.node_name) or NodeView(name=pod.spec.node_name)


def explain_bound(
    key: str, pod: Pod | None, fleet: Fleet, thresholds: Thresholds, evidence: BoundEvidence = NOTHING_READ
) -> Explanation:
    """Explain a pod that has a node or has finished. For a running pod, say what limits it.

    `pod` is None if the pod is known only from the readings.
    """
    view = view_of(key, pod, fleet)
    fixes = evidence.fixes_for(view, fleet)
    crashes = crash_issues(pod, view, fleet.now, evidence.logs.get(key), fixes) if pod else []
    if pod and (pod.finished or pod.status.phase == "Pending"):
        return explain_not_running(pod, view, fleet.now, evidence, crashes)
    gpus = gpus_of(key, pod, view)
    diagnoses = [GpuDiagnosis(view, gpu, key, thresholds, fixes) for gpu in gpus]
    limits = [limit for diagnosis in diagnoses for limit in diagnosis.limits()]
    limits.sort(key=lambda limit: limit.kind != "fault")
    looping = bool(crashes) and crashes[0].kind == "crash_loop"
    issues = [*(crashes if looping else ()), *node_not_ready(view), *(waiting_issues(pod) if pod else ())]
    issues += _victims(key, view, fleet, evidence, fixes)
    if not looping:
        found = _lesser_issues(key, pod, view, fleet, evidence, fixes, crashes)
        found += _node_issues(pod, view, fleet, gpus)
        if slow := FrameRates(view, fleet).issue_of(key, evidence.past_rate):
            found = _with_slow_stream(found, slow, is_limited=bool(limits))
        issues += _beside_limits(found, limits, issues)
    elif pod and pod.wants_gpu and not gpus:
        issues += other_faults(view, gpus)
    notes = list(_gpu_notes(view, diagnoses, limits, looping))
    if pod and not (looping or limits or pod.reserves_gpu):
        notes += what_was_checked(pod, view, evidence, {issue.kind for issue in issues})
    notes += (note for diagnosis in diagnoses for note in _xid_notes(diagnosis, fleet.now))
    if looping:
        summary = f"is in a crash loop on {view.name}{_crash_cause(crashes, diagnoses)}."
    else:
        summary = f"runs on {view.name}, and {_verdict(key, pod, view, diagnoses, limits, issues)}"
    return Explanation(
        pod=key,
        state="running",
        summary=f"{key} {summary}",
        node=view.name,
        issues=tuple(issues),
        limits=tuple(limits),
        cards=tuple(map(summarise_gpu, diagnoses)),
        notes=tuple(notes),
    )


def _lesser_issues(
    key: str,
    pod: Pod | None,
    view: NodeView,
    fleet: Fleet,
    evidence: BoundEvidence,
    fixes: Fixes,
    crashes: list[Issue],
) -> list[Issue]:
    """Return the other issues of a pod that is not in a crash loop, the most severe first."""
    own = (*rule_issues(view, fixes), *idle_issues(view, fleet, fixes))
    around = pod_surroundings(pod, view, evidence, fleet.now) if pod else ()
    issues = [
        *crashes,
        *(issue for issue in own if issue.caused_by == key),
        *(issue for issue in around if not (crashes and issue.kind == "restarts")),
    ]
    return sorted(issues, key=lambda issue: rank(issue.severity))


def _with_slow_stream(found: list[Issue], slow: Issue, *, is_limited: bool) -> list[Issue]:
    """Put a low frame rate after a crash, and before its likely causes. With none, it gets its own step."""
    crashes = [issue for issue in found if issue.kind in ("crash", "vram_kill", "nvenc_cap")]
    causes = [issue for issue in found if issue.kind in ("cpu", "ram", "node_pressure")]
    rest = [issue for issue in found if issue not in crashes and issue not in causes]
    if causes:
        slow = replace(slow, details=())
    elif is_limited:
        rest = [replace(issue, steps=()) for issue in rest]
    else:
        text = "Nothing is seen to hold it back. Look in its own log, and at its client's network."
        slow = replace(slow, steps=(read_own_log(slow.affects[0], text),))
    return [*crashes, slow, *causes, *rest]


def _beside_limits(found: list[Issue], limits: list[Bottleneck], earlier: list[Issue]) -> list[Issue]:
    """Return the lesser issues so that none repeats an earlier one, or puts its steps before a limit's."""
    is_urgent = any(limit.fix and limit.kind in ("fault", "vram", "encoder") for limit in limits)
    causes: list[Issue | Bottleneck] = [*earlier, *(limit for limit in limits if limit.kind == "vram")]
    blamed = {each.caused_by for each in causes}
    return [
        replace(issue, steps=()) if is_urgent or (limits and issue.severity == Severity.INFO) else issue
        for issue in found
        if not (issue.kind == "over_budget" and issue.caused_by in blamed)
    ]


def _crash_cause(crashes: list[Issue], diagnoses: list[GpuDiagnosis]) -> str:
    if any(not diagnosis.gpu.up for diagnosis in diagnoses):
        return ", where its GPU is lost"
    if any(diagnosis.gpu.suspect for diagnosis in diagnoses):
        return ", where its GPU is faulty"
    causes = {"vram_kill": ": it runs out of VRAM", "nvenc_cap": ": it gets no NVENC session"}
    return causes.get(crashes[-1].kind, "")


def _verdict(
    key: str,
    pod: Pod | None,
    view: NodeView,
    diagnoses: list[GpuDiagnosis],
    limits: list[Bottleneck],
    issues: list[Issue],
) -> str:
    """Return the end of the sentence that sums up a running pod."""
    if pod is not None and pod.reserves_gpu:
        return reservation_verdict(pod, view)
    if any(not diagnosis.gpu.up for diagnosis in diagnoses):
        return "its GPU is lost."
    caused: list[Issue | Bottleneck] = [*(issue for issue in issues if issue.kind == "vram_kill"), *limits]
    victims = dict.fromkeys(
        victim for each in caused if each.caused_by == key for victim in each.affects if victim != key
    )
    own = (issue.kind for issue in issues if issue.caused_by == key or issue.affects in ((), (key,)))
    troubles = " and ".join([_IN_SUMMARY[kind] for kind in dict.fromkeys(own) if kind in _IN_SUMMARY][:2])
    if limits:
        kinds = dict.fromkeys(_BOTTLENECK_TITLES.get(limit.kind, limit.kind) for limit in limits)
        harm = f" It is the cause, and endangers {name_list(victims)}." if victims else ""
        also = f" Also, {troubles}." if troubles else ""
        return f"is limited by {' and '.join(kinds)}.{harm}{also}"
    if victims:
        return f"holds the VRAM that {name_list(victims)} needs."
    if diagnoses:
        unknown = any(diagnosis.unknown() for diagnosis in diagnoses)
        but = f", but {troubles}" if troubles else ""
        return f"is not limited by its GPU{', according to the available metrics' if unknown else ''}{but}."
    if told := next((issue.message for issue in issues if issue.kind == "guard"), ""):
        return told[0].lower() + told[1:]
    if pod is not None and not pod.wants_gpu:
        return "neither requests a GPU nor is seen using one."
    if not view.inventory.sharing.traits.has_host_driver:
        return "its GPU is passed through to a virtual machine. Only the guest can read it."
    cause = "no reading shows which GPU it uses" if view.gpus else "the node has no current readings"
    return f"what limits it is unknown: {cause}."


def _victims(
    key: str, view: NodeView, fleet: Fleet, evidence: BoundEvidence, fixes: Fixes
) -> Iterator[Issue]:
    """Yield the crashes of neighbours that ran out of VRAM because of this pod."""
    for other in failed_gpu_pods(view, fleet.now):
        if other.key != key:
            crashes = crash_issues(other, view, fleet.now, evidence.logs.get(other.key), fixes)
            if crashes and crashes[-1].caused_by == key:
                yield from crashes


def _node_issues(pod: Pod | None, view: NodeView, fleet: Fleet, gpus: list[Gpu]) -> Iterator[Issue]:
    if pod is None or pod.wants_gpu or gpus:
        yield from readings_issue(view, fleet)
        yield from other_faults(view, gpus)


def _gpu_notes(
    view: NodeView, diagnoses: list[GpuDiagnosis], limits: list[Bottleneck], looping: bool
) -> Iterator[str]:
    if near := list(dict.fromkeys(metric for diagnosis in diagnoses for metric in diagnosis.near())):
        yield f"Close to a limit: {name_list(near)}."
    working = [diagnosis for diagnosis in diagnoses if diagnosis.gpu.up]
    if unknown := list(dict.fromkeys(name for diagnosis in working for name in diagnosis.unknown())):
        yield f"This feed has no reading of {', '.join(unknown)}."
    if diagnoses and not looping and all(diagnosis.idle for diagnosis in diagnoses):
        yield "The pod is idle, so the utilisation of its GPU does not affect it."
    if any(limit.caused_by is None and limit.kind != "fault" for limit in limits):
        yield _why_cause_unknown(view, diagnoses)


def _why_cause_unknown(view: NodeView, diagnoses: list[GpuDiagnosis]) -> str:
    """Explain why a bottleneck cannot be attributed to a pod."""
    for diagnosis in diagnoses:
        if diagnosis.gpu.sharing is SharingMode.MPS or diagnosis.gpu.mig_enabled:
            mode = "MIG" if diagnosis.gpu.mig_enabled else "MPS"
            return (
                f"The responsible pod is unknown: under {mode} the driver does not report "
                "utilisation per pod."
            )
    if not view.capabilities.measures_pods:
        return "The responsible pod is unknown: per-pod usage needs gputop's node exporter."
    return "The responsible pod is unknown: no pod's measured usage explains it."


def _xid_notes(diagnosis: GpuDiagnosis, now: float) -> Iterator[str]:
    gpu = diagnosis.gpu
    migs = [use.mig for use in gpu.pods if use.key == diagnosis.key] or [None]
    return (describe_xid(gpu, xid, now) for xid in gpu.xids if any(map(xid.concerns, migs)))
