"""`gputop` with no command."""

import asyncio
import os
import sys
from dataclasses import replace

from gputop.cli.connect import build_monitor
from gputop.cli.options import Options
from gputop.cli.output import warn
from gputop.feeds.local import LocalFeed
from gputop.kube.auth.kubeconfig import list_contexts


def open_tui(options: Options) -> None:
    if sys.stdout.isatty() and sys.stdin.isatty():
        _quicken_keys()
        sys.exit(asyncio.run(_run(options)))
    from gputop.cli.status import print_status

    asyncio.run(print_status(options, "table"))
    warn("The live screen needs a terminal, so this is the output of `gputop status`.")


def _quicken_keys() -> None:
    """A key would wait 17 ms for Textual's next frame, and 5 ms at each hand-over between its threads."""
    os.environ.setdefault("TEXTUAL_FPS", "250")
    sys.setswitchinterval(0.001)


async def _run(options: Options) -> int:
    monitor = build_monitor(options)
    # A login may ask questions, so it comes before the screen takes the terminal.
    if monitor.api is not None:
        await monitor.api.bearer_token()
    async with monitor:
        if monitor.api is None and all(isinstance(feed, LocalFeed) for feed in monitor.feeds):
            await monitor.settled()  # With no cluster and no card there is nothing to wait for.
        from gputop.tui.app import GputopApp

        live = monitor.api is not None and not (options.demo or options.objects)
        app = GputopApp(
            monitor,
            options.namespace,
            list_contexts(options.kubeconfig) if live else (),
            lambda context: build_monitor(
                _for_context(options, context, monitor.api.context if monitor.api else "")
            ),
        )
        await app.run_async()
    return app.return_code or 0


def _for_context(options: Options, context: str, first: str) -> Options:
    """A feed on the command line is the first cluster's. Another context has its own, or discovery."""
    if context == first:
        return replace(options, context=context)
    return Options(
        kubeconfig=options.kubeconfig,
        context=context,
        impersonate=options.impersonate,
        namespace=options.namespace,
        config=options.config,
        readonly=options.readonly,
    )
