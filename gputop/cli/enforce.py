"""`gputop enforce`."""

from functools import partial
from typing import Any

import click

from gputop.actions.preview import CANCELLED
from gputop.cli.options import Options, common_options
from gputop.cli.output import warn
from gputop.cli.writing import WriteCommand, confirmed, given, perform, switch, valued


@click.command(cls=WriteCommand)
@common_options
@switch("watch", "Keep at it until stopped.")
@switch("fair_share", "Hold pods without an explicit budget to their slices' share of the card.")
@valued("selector", "SELECTOR", "Look only at the nodes with these labels.", "-l")
@switch("include_streaming", "Evict pods that are streaming too. Their sessions end.")
@switch("delete_emptydir_data", "Evict pods with an emptyDir on disk too. Its data is lost.")
@confirmed
def enforce(options: Options, watch: bool, dry_run: str, yes: bool, **flags: Any) -> int:
    """Evict the pod furthest over its VRAM budget from each card that has been over 95% full for a minute.

    Exits 0 when done or with nothing to do, 1 on an error, and 3 when a pod should go and may not.
    """
    from gputop.actions.enforce import Enforce
    from gputop.plan.enforce import EnforceOptions

    async def watch_first(action: Enforce) -> None:
        if await action.must_watch_first():
            warn("A card is nearly full, and this feed does not know since when. Watching it for a minute.")
            await action.watch_the_minute()

    chosen = EnforceOptions(namespace=options.namespace or "", **given(flags))
    # A watch has no single plan to show, so its dry run has to run too.
    dry_run = "server" if watch and dry_run == "client" else dry_run
    code = perform(
        options,
        partial(Enforce, watch=watch),
        chosen,
        dry_run=dry_run,
        yes=yes,
        prepare=None if watch or options.objects else watch_first,
    )
    return 0 if watch and code == CANCELLED else code
