"""Formats the result of `why` as text."""

from collections.abc import Iterator

from gputop.actions.command_line import parse_action
from gputop.advice.why.explanation import Explanation, GpuSummary
from gputop.advice.why.issues import NextStep, single_commands
from gputop.advice.why.next_step import leading_steps, next_step_of
from gputop.advice.why.pending import NodeFit
from gputop.model.severity import Severity
from gputop.render.blocks import Block, Paragraph, demo_mark, heading, past_banner
from gputop.render.table import Table
from gputop.util.text import name_list
from gputop.util.units import DASH, MIB, format_bytes, format_count, percent


def show_why(why: Explanation) -> Iterator[Block]:
    """Show the findings with their steps, then the evidence, and last the best step."""
    if why.past and why.at:
        yield Paragraph(past_banner(why.at, why.past), Severity.WARNING)
    blocks = list(_show_findings(why))
    yield from blocks
    leading = [block for step in leading_steps(why) for block in _show_step(step, 4)]
    if not leading or blocks[-len(leading) :] != leading:
        yield from heading("Next step")
        yield from _show_step(why.next_step or next_step_of(why), 2)


def _show_commands(line: str) -> list[Block]:
    return [Paragraph(command, "command", 4) for command in single_commands(line)]


def _show_step(step: NextStep, indent: int) -> list[Block]:
    return [Paragraph(step.text, Severity.OK, indent), *_show_commands(step.command)]


def _show_findings(why: Explanation) -> Iterator[Block]:
    yield from demo_mark(why.demo)
    yield Paragraph(why.summary, "heading")
    for cause in why.causes:
        yield Paragraph()
        yield Paragraph(cause.message, Severity.OK if cause.kind == "scale_up" else Severity.WARNING, 2)
        yield from (Paragraph(detail, indent=4) for detail in cause.details)
        if cause.command:
            yield Paragraph(cause.command, "command", 4)
    if why.changes:
        yield from heading(f"Smallest change to run on {why.node}" if why.node else "Smallest change")
    for change in why.changes:
        yield Paragraph(change.text, Severity.OK, 2)
        yield from _show_commands(change.command)
    shown: set[NextStep] = set()
    # The first action on a line of its own is taken for the fix, so it must be the leading problem's.
    has_fix = any(parse_action(step.command) for step in leading_steps(why))

    def new_steps(*steps: NextStep) -> Iterator[Block]:
        for step in steps:
            if step in shown or not step.text:
                continue
            shown.add(step)
            if has_fix or not parse_action(step.command):
                yield from _show_step(step, 4)
            else:
                yield Paragraph(f"{step.text} To do so, run `{step.command}`.", Severity.OK, 4)

    for issue in why.issues:
        yield Paragraph(issue.message, issue.severity, 2)
        yield from (Paragraph(detail, indent=4) for detail in issue.details)
        yield from new_steps(*issue.steps)
    for limit in why.limits:
        yield Paragraph(f"{limit.card}: {limit.message}.", Severity.ERROR, 2)
        yield from new_steps(NextStep(text=limit.advice, command=limit.fix))
    if why.nodes:
        yield from heading("Nodes, closest fit first")
        yield from _show_nodes(why.nodes)
    for gpu in why.cards:
        yield from _show_gpu(gpu, why.pod)
    if why.notes:
        yield Paragraph()
        yield from map(Paragraph, why.notes)


def _show_nodes(nodes: tuple[NodeFit, ...]) -> Iterator[Block]:
    """List why each node does not fit. Nodes with the same reasons share an entry."""
    groups: dict[str, list[str]] = {}
    for node in nodes:
        remarks = [
            *(reason.message for reason in node.reasons),
            *(f"uncertain: {doubt}" for doubt in node.doubts),
        ]
        remarks += [
            f"idle pods: {name_list(change.pods)}" for change in node.changes if change.kind == "evict_idle"
        ]
        groups.setdefault("; ".join(remarks) or "fits", []).append(node.name)
    for reasons, names in groups.items():
        yield Paragraph(name_list(names, 8), indent=2)
        yield Paragraph(reasons, Severity.OK if reasons == "fits" else Severity.WARNING, 4)


def _show_gpu(gpu: GpuSummary, pod_key: str) -> Iterator[Block]:
    """Show a GPU's load and its pods, with an asterisk on the pod that was asked about."""
    yield from heading(
        f"{gpu.title}, {gpu.model or 'unknown model'}: busy {percent(gpu.utilization_ratio)}, "
        f"VRAM {percent(gpu.fill_ratio)}, encoder {percent(gpu.encoder_utilization_ratio)}"
    )
    rows = [
        (
            use.key + (" *" if use.key == pod_key else ""),
            format_bytes(use.memory_used_bytes),
            format_bytes(use.memory_budget_bytes) if use.holds_slice else "no slice",
            DASH if (rate := use.memory_growth_bytes_per_second) is None else f"{rate * 60 / MIB:+.0f}",
            percent(use.utilization_ratio),
            percent(use.encoder_utilization_ratio),
            format_count(use.encoder_sessions),
            format_count(use.encoder_fps),
        )
        for use in gpu.pods
    ]
    if rows:
        yield Table(("POD", "VRAM", "BUDGET", "MiB/min", "GPU", "ENC", "NVENC", "FPS"), rows)
    if gpu.other_memory:
        yield Paragraph(f"VRAM outside pods: {gpu.other_memory}.")
