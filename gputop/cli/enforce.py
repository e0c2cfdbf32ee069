"""`gputop enforce`."""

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
@flag_option("watch", "Keep at it until stopped.")
@flag_option("fair_share", "Hold pods without an explicit budget to their slices' share of the card.")
@value_option("selector", "SELECTOR", "Look only at the nodes with these labels.", "-l")
@flag_option("include_streaming", "Evict pods that are streaming too. Their sessions end.")
@flag_option("delete_emptydir_data", "Evict pods with an emptyDir on disk too. Its data is lost.")
@confirmation_options
def enforce(options: Options, watch: bool, dry_run: str, yes: bool, **flags: Any) -> int:
    """Evict the pod furthest over its VRAM budget from each card that has been over 95% full for a minute.

    Exits 0 when done or with nothing to do, 1 on an error, and 3 when a pod should go and may not.
    """
    from gputop.actions.enforce import Enforce
    from gputop.plan.enforce import EnforceOptions

    async def observe_first(action: Enforce) -> None:
        if await action.must_observe_first():
            warn("A card is nearly full, and this feed does not know since when. Watching it for a minute.")
            await action.observe()

    chosen = EnforceOptions(namespace=options.namespace or "", **given(flags))
    # A watch has no single plan to show, so its dry run has to run too.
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
