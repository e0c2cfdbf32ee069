"""The `gputop report` command."""

import asyncio
import math
import re
from datetime import UTC, datetime

import click
from msgspec.structs import astuple

from gputop.advice.report.build import Report, ReportQuery, ask_report
from gputop.advice.report.html import html_page
from gputop.advice.report.show import show_report
from gputop.advice.report.totals import Price, PriceUnit, ReportRow
from gputop.cli.advice_output import print_blocks, read_period
from gputop.cli.connect import build_monitor
from gputop.cli.options import Options, common_options
from gputop.cli.output import output_option, print_csv, print_json, warn
from gputop.util.clock import SYSTEM_CLOCK
from gputop.util.errors import InputError
from gputop.util.text import excerpt


@click.command()
@common_options
@output_option("csv", "html")
@click.option("--since", default="7d", metavar="DURATION", help="The length of the period. Default: 7d.")
@click.option(
    "--until",
    metavar="TIME",
    help="The end of the period, such as 2026-03-01 or 2026-03-01T12:00Z. Default: now.",
)
@click.option(
    "--by",
    default="namespace",
    metavar="GROUP",
    help="Group by namespace (default), workload, pod or label:KEY.",
)
@click.option(
    "--price", type=float, metavar="AMOUNT", help="Add a cost column at this price, in any currency."
)
@click.option(
    "--per",
    type=click.Choice(["card-hour", "slice-hour", "kwh"], case_sensitive=False),
    default="card-hour",
    help="The unit that the price is for. Default: card-hour, an hour of one physical GPU.",
)
def report(
    options: Options, output: str, since: str, until: str | None, by: str, price: float | None, per: PriceUnit
) -> None:
    """Summarise past GPU use from Prometheus: who held slices, who used them, and what that cost.

    \b
    Examples:
      gputop report --prometheus monitoring/prometheus-operated:9090
      gputop report --since 30d --by label:team --price 1.20 -o csv
      gputop report --by workload -o html > week.html
    """
    if not re.fullmatch(r"namespace|workload|pod|label[:=][\w./-]+", by, re.ASCII):
        raise InputError(f"Cannot group by {excerpt(by)}. Write namespace, workload, pod or label:KEY.")
    if price is not None and not (math.isfinite(price) and 0 <= price < 1e15):
        raise InputError("--price takes an amount of 0 or more, such as 1.20.")
    query = ReportQuery(
        seconds=read_period(since),
        until=None if until is None else _read_time(until),
        by=by.replace("=", ":"),
        namespace=options.namespace,
        price=None if price is None else Price(amount=price, per=per),
    )
    _print(asyncio.run(_ask(options, query)), output)


def _read_time(text: str) -> float:
    """Parse the value of `--until` into a Unix time. A time without a zone is UTC."""
    try:
        when = datetime.fromisoformat(text)
        at = (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()
    except ValueError:
        raise InputError(
            f"{excerpt(text)} is not a time. Write it like 2026-03-01 or 2026-03-01T12:00Z."
        ) from None
    if when.year < 2000 or at > SYSTEM_CLOCK.time() + 60:
        raise InputError(f"--until {excerpt(text)} is not in the recent past. Leave it out to end now.")
    return at


async def _ask(options: Options, query: ReportQuery) -> Report:
    # The monitor is not started: a report needs no current readings.
    monitor = build_monitor(options)
    try:
        return await ask_report(monitor, query)
    finally:
        await monitor.aclose()


def _print(result: Report, output: str) -> None:
    if output == "json":
        print_json(result)
    elif output == "html":
        click.echo(html_page(result).encode(), nl=False)  # The page declares UTF-8, whatever the locale.
    elif output == "csv":
        print_csv(
            (result.by.removeprefix("label:"), *ReportRow.__struct_fields__[1:]),
            map(astuple, (*result.rows, result.rest)),
        )
        if result.demo:
            warn("warning: DEMO: this is simulated data.")
        for gap in result.gaps:
            warn(f"warning: {gap}")
    else:
        print_blocks(show_report(result))
