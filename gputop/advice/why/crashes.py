"""Explains a container that has failed: its exit, its last words, and what made it fail."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from gputop.advice.why.causes import describe_command, sentence
from gputop.advice.why.evidence import LogTail, recent_failure
from gputop.advice.why.fixes import Fixes, drain_step
from gputop.advice.why.gpu_use import gpus_of, nvenc_use
from gputop.advice.why.issues import STAY_WITHIN_NVENC_CAP, Issue, NextStep, logs_command
from gputop.advice.why.not_running import start_failure_steps
from gputop.advice.why.vram_kill import explain_vram_kill
from gputop.model.fleet import NodeView
from gputop.model.k8s.crashes import ContainerExit, crash_loop
from gputop.model.k8s.objects import Pod
from gputop.model.severity import Severity
from gputop.render.blocks import QUOTE
from gputop.render.notes import can_reach_gpu
from gputop.util.text import plural
from gputop.util.units import format_ago

_NVENC_REFUSAL = re.compile(
    r"OpenEncodeSession\w* failed.*(out of memory|incompatible client key)|NV_ENC_ERR_OUT_OF_MEMORY", re.I
)
_START_FAILURES = ("StartError", "ContainerCannotRun")
"""The runtime could not start the container, so it has no log."""
_LINES_QUOTED = 3
_LINE_CHARS = 400


def crash_issues(pod: Pod, view: NodeView, now: float, log: LogTail | None, fixes: Fixes) -> list[Issue]:
    """Return the pod's crash followed by its cause if that is known, or nothing if it has not crashed."""
    if (failure := recent_failure(pod, now)) is None:
        return []
    log = log or LogTail(unread="ask about this pod itself, on a live cluster")
    said = f"{log.text}\n{failure.ended.message}"
    # A pod that has no GPU can only have quoted the error of a server that has.
    has_gpu = pod.wants_gpu or bool(view.uses_of(pod)) or can_reach_gpu(pod) != "no"
    vram_line = (
        (failure.vram_error(failure.ended.message) or failure.vram_error(log.text)) if has_gpu else None
    )
    is_vram_kill = vram_line or (log.unread and log.reported_as_vram_kill)
    refusals = filter(_NVENC_REFUSAL.search, said.splitlines())
    nvenc_line = next(refusals, None) if has_gpu and failure.failed_by_itself else None
    looping = crash_loop(pod, now) is not None
    crash = Issue(
        kind="crash_loop" if looping else "crash",
        severity=Severity.ERROR if looping or pod.finished else Severity.WARNING,
        message=_describe_exit(pod, failure, now, looping),
        details=tuple(_last_words(failure, log, nvenc_line or vram_line)),
        affects=(pod.key,),
    )
    read_log = _read_log_steps(pod, failure, log)
    if not pod.finished and any(gpu.faulty for gpu in gpus_of(pod.key, pod, view)):
        return [replace(crash, steps=(drain_step(view), *read_log))]
    if failure.ended.reason == "OOMKilled":
        return [replace(crash, steps=(_raise_memory_limit(pod, failure), *read_log))]
    if failure.ended.reason in _START_FAILURES:
        return [replace(crash, steps=start_failure_steps(pod, failure.ended.message))]
    cause = _nvenc_cap(pod, view) if nvenc_line else None
    if cause is None and (is_vram_kill or (nvenc_line and "memory" in nvenc_line.lower())):
        cause = explain_vram_kill(pod, view, vram_line or "", failure.at, now, fixes)
        if nvenc_line:
            doubt = "NVENC gives the same error at its session cap, which the node is not seen to be at now."
            cause = replace(cause, details=(*cause.details, doubt))
        elif "BFCArena" in (vram_line or ""):
            doubt = "ONNX Runtime gives the same error for RAM, if the model runs on the CPU."
            cause = replace(cause, details=(*cause.details, doubt))
    if cause is None:
        events = NextStep(
            text="Check its command and its Events.", command=describe_command("pod", pod.name, pod.namespace)
        )
        return [replace(crash, steps=read_log or (events,))]
    return [crash, replace(cause, severity=crash.severity, steps=(*cause.steps, *read_log))]


def _read_log_steps(pod: Pod, failure: ContainerExit, log: LogTail) -> tuple[NextStep, ...]:
    """Return the step that shows the failed run's log, unless that is known to be empty."""
    if not (log.unread or log.text.strip() or failure.ended.message):
        return ()
    previous = ("--previous",) if failure.is_previous else ()
    command = logs_command(pod.key, "-c", failure.status.name, *previous)
    return (NextStep(text="Read the log of the run that failed.", command=command),)


def _describe_exit(pod: Pod, failure: ContainerExit, now: float, looping: bool) -> str:
    status, ended = failure
    role = "Container"
    if init := next((each for each in pod.spec.init_containers if each.name == status.name), None):
        role = "Sidecar" if init.restart_policy == "Always" else "Init container"
    when = f" {format_ago(failure.at, now)}" if failure.at else ""
    if ended.reason == "OOMKilled":
        how = f"was OOM killed{when} (RAM, not VRAM)"
    elif ended.reason or ended.exit_code:
        reason = "" if ended.reason in ("", "Error") else f" ({ended.reason})"
        how = f"exited{when} with code {ended.exit_code}{reason}"
    else:
        how = "exited for an unknown reason"
    subject = f"{role} {status.name} of {pod.key}"
    if looping:
        return f"{subject} is in a crash loop, with {plural(status.restart_count, 'restart')}. It {how}."
    return f"{subject} {how}."


def _last_words(failure: ContainerExit, log: LogTail, telling: str | None) -> Iterator[str]:
    """Quote the line that tells the cause, or else the end of the termination message or of the log."""
    text = telling or failure.ended.message.strip() or log.text
    lines = [line.strip() for line in text.splitlines() if line.strip()][-_LINES_QUOTED:]
    for line in lines:
        yield f"{QUOTE}{line[:_LINE_CHARS]}{'…' if len(line) > _LINE_CHARS else ''}"
    if log.is_past:
        yield "Its log and its termination message were not kept."
    elif not lines:
        unread = f"its log was not read: {sentence(log.unread)}" if log.unread else "its log is empty."
        yield f"It left no termination message, and {unread}"


def _raise_memory_limit(pod: Pod, failure: ContainerExit) -> NextStep:
    return NextStep(
        text=f"Raise the memory limit of container {failure.status.name}, or make it use less RAM.",
        command=describe_command("pod", pod.name, pod.namespace),
    )


def _nvenc_cap(pod: Pod, view: NodeView) -> Issue | None:
    """Return the cause of a refused NVENC session, if the node is at its session cap."""
    sessions, cap = nvenc_use(view)
    if not cap or sessions < cap:
        return None
    return Issue(
        kind="nvenc_cap",
        message=f"It was refused an NVENC session: {view.name} is at its cap of {cap}. The error says "
        "'out of memory', but more VRAM would not help.",
        affects=(pod.key,),
        steps=(STAY_WITHIN_NVENC_CAP,),
    )
