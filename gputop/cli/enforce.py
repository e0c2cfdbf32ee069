"""The `gputop enforce` command."""

from functools import partial
from typing import Any

import click

from gputop.actions.preview import CANCELLED
from gputop.cli.action_command import (
    ActionCommand,
    confirmation_options,
    flag_option,
    given,
    run_action,
    value_option,
)
from gputop.cli.options import Options, common_options
from gputop.cli.output import warn


@click.command(cls=ActionCommand)
@common_options
@flag_option("watch", "Keep enforcing until stopped.")
@flag_option("fair_share", "Limit pods without an explicit VRAM budget to their fair share of the GPU.")
@value_option("selector", "SELECTOR", "Look only at the nodes with these labels.", "-l")
@flag_option("include_streaming", "Also evict pods that are streaming. Their sessions end.")
@flag_option("delete_emptydir_data", "Also evict pods with an emptyDir on disk. Its data is lost.")
@confirmation_options
def enforce(options: Options, watch: bool, dry_run: str, yes: bool, **flags: Any) -> int:
    """Evict the pod furthest over its VRAM budget from each GPU that has been over 95% full for a minute.

    Exits 0 when done or with nothing to do, 1 on an error, and 3 when a needed eviction is blocked.
    """
    from gputop.actions.enforce import Enforce
    from gputop.plan.enforce import EnforceOptions

    async def observe_first(action: Enforce) -> None:
        if await action.must_observe_first():
            warn("A GPU is nearly full, and this feed has no history. Observing it for a minute first.")
            await action.observe()

    chosen = EnforceOptions(namespace=options.namespace or "", **given(flags))
    # --watch has no single plan to show, and a client dry run would stop after the preview.
    dry_run = "server" if watch and dry_run == "client" else dry_run
    code = run_action(
        options,
        partial(Enforce, watch=watch),
        chosen,
        dry_run=dry_run,
        yes=yes,
        prepare=None if watch or options.objects else observe_first,
    )
    return 0 if watch and code == CANCELLED else code
