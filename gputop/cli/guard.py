"""The `gputop guard` command."""

import asyncio
import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Mapping

import click

from gputop.cli.connect import build_cluster_monitor, build_monitor
from gputop.cli.options import Options, past_options, reworded
from gputop.cli.output import output_option, print_json, print_table, say, warn
from gputop.cli.past import require_past
from gputop.cli.signals import cancel_on_stop_signals, outlast_the_terminal
from gputop.feeds.monitor import Monitor
from gputop.guard.control import NO_GUARD, Switch, read_guard_status, switch_guard
from gputop.guard.guard import Guard
from gputop.guard.journal import Journal
from gputop.guard.modes import policy_modes
from gputop.guard.replay import CAVEAT, Replay
from gputop.guard.simulated import demo_guard
from gputop.model.cluster_ref import ClusterRef
from gputop.model.guard import GuardDecision, GuardStatus, Mode, Policy
from gputop.render.blocks import DEMO_MARK
from gputop.render.guard import decision_line, headlines, policy_state
from gputop.util.errors import GputopError, InputError
from gputop.util.text import name_list
from gputop.util.times import local_time

_TIME = "%Y-%m-%d %H:%M:%S"


@reworded(namespace="", at="", replay="Report what the guard would have done during a recording.")
@click.command()
@past_options
@click.option(
    "--act",
    multiple=True,
    metavar="POLICY,...",
    help="Let these act, without asking: placement, faults, budgets, pressure, idle or all. Repeatable.",
)
@click.option(
    "--publish",
    is_flag=True,
    help="Even if no policy acts, take the Lease, show in the TUI, and leave Events for tenants.",
)
@click.option("--listen", metavar="HOST:PORT", help="Serve /metrics and /healthz at this address.")
@click.option("--direct", is_flag=True, help="Read the exporters at their pods' addresses. Default in a pod.")
@click.option("--status", is_flag=True, help="Show what the cluster's guard is doing, and exit.")
@click.option("--pause", is_flag=True, help="Pause the cluster's guard, and exit.")
@click.option("--resume", is_flag=True, help="Let it go on, and exit.")
@click.option("--reset", is_flag=True, help="Close its breaker, and exit.")
@output_option()
def guard(
    options: Options,
    act: tuple[str, ...],
    publish: bool,
    listen: str | None,
    direct: bool,
    status: bool,
    output: str,
    **switches: bool,
) -> int:
    """Keep shared GPUs from falling over, unattended. Without --act it only reports what it would do.

    \b
    Policies:
      placement  taints a node whose next GPU cannot take a typical session
      faults     cordons a node with a hardware fault, and evicts the faulty GPU's pods
      budgets    evicts the pod furthest over its VRAM budget from a full GPU
      pressure   moves a neighbour off a GPU that has long been saturated
      idle       warns, and then suspends, an idle pod that has opted in

    \b
    Examples:
      gputop guard --demo
      gputop guard --replay night.gputop
      gputop guard --act placement,faults
      gputop guard --status
    """
    asked: list[Switch] = [name for name in ("pause", "resume", "reset") if switches[name]]
    ways = [
        *(f"--{name}" for name in asked),
        *["--status"] * status,
        *["--replay"] * (options.replay is not None),
    ]
    ways += ["--act" if act else "--publish" if publish else "--listen"] * bool(act or publish or listen)
    if len(ways) > 1:
        raise InputError(f"{ways[0]} does not go with {ways[1]}. Give one of them.")
    if options.at is not None:
        raise InputError(
            "guard takes no --at. Copy the period with `gputop record --since`, and --replay it."
        )
    if options.namespace:
        raise InputError("guard takes no -n: it looks after nodes, and the pods of every namespace on them.")
    if options.objects and (act or publish or asked):
        raise InputError(
            "--objects is a file, which cannot be changed. Leave out all but the feed, to report."
        )

    as_json = output == "json"
    if status or asked:
        asyncio.run(_control(options, asked[0] if asked else None, as_json=as_json))
        return 0
    monitor = build_monitor(options, for_guard=True, direct=direct)
    modes, show = policy_modes(monitor.settings, act), _printer(as_json=as_json)
    if options.replay is not None:
        asyncio.run(_replay(monitor, modes, show))
        return 0
    if monitor.api is None:
        raise GputopError("No policy works without a cluster. Give --kubeconfig or --context, or try --demo.")
    if monitor.api.readonly and (act or publish):
        raise GputopError(
            "gputop is read-only, by --readonly or the settings. Leave out --act and --publish."
        )
    with outlast_the_terminal():
        running = Guard(monitor, modes, publish=publish, on_decision=show, tell=warn)
        return asyncio.run(_run(running, monitor, listen))


def _printer(*, as_json: bool) -> Callable[[GuardDecision], None]:
    def show(decision: GuardDecision) -> None:
        if as_json:
            print_json(decision, indent=0)
        else:
            say(f"{local_time(decision.at, _TIME)}  {decision_line(decision)}")

    return show


async def _run(guard: Guard, monitor: Monitor, listen: str | None) -> int:
    async def work() -> None:
        async with asyncio.TaskGroup() as tasks, contextlib.AsyncExitStack() as stack:
            if listen:
                from gputop_exporter.exporter import Exporter
                from gputop_exporter.guard_collector import GuardCollector
                from gputop_exporter.server import serve

                exporter = Exporter(GuardCollector(guard, monitor.clock), "guard", 1, demo=monitor.demo)
                await stack.enter_async_context(serve(exporter, listen))
                tasks.create_task(exporter.run())
            warn(f"Guarding {monitor.place}.{'' if guard.writes else ' Nothing will be changed.'}")
            await guard.run()

    async with monitor:
        task = asyncio.create_task(work())
        with cancel_on_stop_signals(task), contextlib.suppress(asyncio.CancelledError):
            try:
                await task
            except* GputopError as errors:
                raise errors.exceptions[0] from None
    if guard.left_tainted:
        cleanup = monitor.ref.join("gputop", "rebalance", "--cleanup")
        warn(
            f"Taints may be left on {name_list(guard.left_tainted)}. Once they expire, remove them: {cleanup}"
        )
    return 1 if guard.left_tainted else 0


async def _replay(
    monitor: Monitor, modes: Mapping[Policy, Mode], show: Callable[[GuardDecision], None]
) -> None:
    def progress(share: float) -> None:
        if sys.stderr.isatty():
            click.echo(f"Replaying: {share:.0%}\r", nl=False, err=True)

    async with contextlib.aclosing(monitor):
        journal = Journal(show, demo=False)
        start, end = await Replay(monitor.settings, modes, journal, warn).run(require_past(monitor), progress)
    totals: Counter[str] = Counter()
    for (_, action, _, _), count in journal.counts.items():
        totals[action] += count
    done = ", ".join(f"{action} {count}" for action, count in sorted(totals.items())) or "nothing"
    simulated = f"{DEMO_MARK}: " if journal.demo else ""
    warn(f"{simulated}From {local_time(start)} to {local_time(end)}, the guard would have done: {done}.")
    warn(CAVEAT)


async def _control(options: Options, switch: Switch | None, *, as_json: bool) -> None:
    monitor, api = build_cluster_monitor(options)
    async with contextlib.aclosing(monitor), contextlib.AsyncExitStack() as stack:
        if monitor.demo:
            await stack.enter_async_context(demo_guard(monitor.start()))
        if switch:
            (warn if as_json else say)(await switch_guard(api, switch, monitor.clock))
            if not as_json:
                return
        if (status := await read_guard_status(api, monitor.clock.time())) is None:
            raise GputopError(NO_GUARD)
    if as_json:
        print_json(status)
    else:
        _print_status(status, monitor.clock.time(), monitor.ref)


def _print_status(status: GuardStatus, now: float, ref: ClusterRef) -> None:
    if status.demo:
        say(DEMO_MARK)
    for text, _ in headlines(status):
        say(text)
    for is_due, when, flag in (
        (status.breaker, "the faults are dealt with", "--reset"),
        (status.paused, "it may act again", "--resume"),
    ):
        if is_due:
            say(f"When {when}: {ref.join('gputop', 'guard', flag)}")
    say()
    rows = [(each.name, each.mode, each.nodes, policy_state(each, now)) for each in status.policies]
    print_table(("POLICY", "MODE", "NODES", "STATE"), rows)
    for title, decisions in (("Now", status.standing), ("Lately", status.recent)):
        if decisions:
            say(f"\n{title}:")
            for decision in decisions:
                say(f"  {local_time(decision.at, _TIME)}  {decision_line(decision)}")
