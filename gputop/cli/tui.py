"""The `gputop` command with no subcommand, which opens the TUI."""

import asyncio
import os
import sys
from contextlib import nullcontext
from dataclasses import replace

from gputop.actions.preview import CANCELLED
from gputop.cli.connect import build_monitor
from gputop.cli.options import Options
from gputop.cli.output import warn
from gputop.cli.past import require_past, time_in
from gputop.cli.signals import on_stop_signals, outlast_the_terminal
from gputop.feeds.local import LocalFeed
from gputop.feeds.monitor import Monitor
from gputop.kube.auth.kubeconfig import list_contexts


def open_tui(options: Options) -> None:
    """Run the TUI or, without a terminal, print the status once."""
    if sys.stdout.isatty() and sys.stdin.isatty():
        _reduce_key_latency()
        sys.exit(asyncio.run(_run(options)))
    from gputop.cli.status import print_status

    asyncio.run(print_status(options, "table"))
    warn("The TUI needs a terminal, so this is the output of `gputop status`.")


def _reduce_key_latency() -> None:
    """Raise the frame rate and shorten the thread switch interval.

    By default, a key press waits 17 ms for Textual's next frame, and 5 ms at each switch between its threads.
    """
    os.environ.setdefault("TEXTUAL_FPS", "250")
    sys.setswitchinterval(0.001)


def _monitor_for_tui(options: Options) -> Monitor:
    """The TUI shows its own progress, and what it has read so far."""
    monitor = build_monitor(options)
    monitor.store.wants_preview, monitor.while_loading = True, nullcontext
    return monitor


async def _run(options: Options) -> int:
    monitor = _monitor_for_tui(options)
    # An exec credential plugin may prompt the user, so it runs before the TUI takes over the terminal.
    if monitor.api is not None:
        await monitor.api.bearer_token()
    async with monitor:
        at = await time_in(require_past(monitor), options.at) if options.is_past else None
        if monitor.api is None and all(isinstance(feed, LocalFeed) for feed in monitor.feeds):
            await monitor.settled()  # With no cluster and no GPU there is nothing to wait for.
        from gputop.tui.app import GputopApp

        live = monitor.api is not None and not (options.demo or options.objects)
        app = GputopApp(
            monitor,
            options.namespace,
            list_contexts(options.kubeconfig) if live else (),
            lambda context: _monitor_for_tui(
                _for_context(options, context, monitor.api.context if monitor.api else "")
            ),
            at,
        )
        signals: list[int] = []

        def quit_cleanly(number: int) -> None:
            signals.append(number)
            app.exit()

        with on_stop_signals(quit_cleanly), outlast_the_terminal():
            await app.run_async()
    return CANCELLED if signals else app.return_code or 0


def _for_context(options: Options, context: str, initial_context: str) -> Options:
    """Return the options for switching to `context`.

    A feed on the command line belongs to the initial context. Another context uses the feed in its settings,
    or discovery.
    """
    if context == initial_context:
        return replace(options, context=context)
    return Options(
        kubeconfig=options.kubeconfig,
        context=context,
        impersonate=options.impersonate,
        namespace=options.namespace,
        config=options.config,
        readonly=options.readonly,
    )
