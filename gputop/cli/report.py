"""The `gputop report` command."""

import asyncio
import math
import re
from collections.abc import Sequence
from contextlib import aclosing

import click
from msgspec.structs import astuple

from gputop.advice.report.build import Report, ReportQuery, ask_report
from gputop.advice.report.html import html_page
from gputop.advice.report.show import show_report
from gputop.advice.report.totals import Price, PriceUnit, ReportRow
from gputop.cli.advice_output import print_blocks
from gputop.cli.connect import build_monitor
from gputop.cli.options import Options, common_options
from gputop.cli.output import output_option, print_csv, print_json, warn
from gputop.cli.period_options import read_period, until_option
from gputop.render.blocks import DEMO_MARK
from gputop.util.clock import SYSTEM_CLOCK
from gputop.util.errors import InputError
from gputop.util.text import excerpt
from gputop.util.times import parse_time


@click.command()
@common_options
@output_option("csv", "html")
@click.option(
    "--since",
    default="7d",
    metavar="DURATION|TIME",
    help="The length or the start of the period. Default: 7d.",
)
@until_option
@click.option(
    "--by",
    default="namespace",
    metavar="GROUP",
    help="Group by namespace, workload, pod, label:KEY, model, node or pool. Default: namespace.",
)
@click.option(
    "--price",
    multiple=True,
    metavar="[MODEL=]AMOUNT",
    help="Add a cost column at this price, in any currency. Repeat it for GPU models, as in A10=1.20.",
)
@click.option(
    "--per",
    type=click.Choice(["card-hour", "slice-hour", "kwh"], case_sensitive=False),
    default="card-hour",
    help="The unit that the price is for. Default: card-hour, an hour of one physical GPU.",
)
def report(
    options: Options,
    output: str,
    since: str,
    until: str | None,
    by: str,
    price: Sequence[str],
    per: PriceUnit,
) -> None:
    """Summarise past GPU use from Prometheus: who held slices, who used them, and what that cost.

    \b
    Examples:
      gputop report --prometheus monitoring/prometheus-operated:9090
      gputop report --since 30d --by label:team --price 1.20 -o csv
      gputop report --since 2026-03-01 --until 2026-04-01 --by pool --price A10=1.20 --price H100=4.50
      gputop report --by workload -o html > week.html
    """
    if not re.fullmatch(r"namespace|workload|pod|model|node|pool|label[:=][\w./-]+", by, re.ASCII):
        raise InputError(
            f"Cannot group by {excerpt(by)}. Write namespace, workload, pod, label:KEY, model, node or pool."
        )
    end = None if until is None else parse_time(until, SYSTEM_CLOCK.time())
    query = ReportQuery(
        seconds=read_period(since, end),
        until=end,
        by=by.replace("=", ":"),
        namespace=options.namespace,
        price=_read_price(price, per) if price else None,
    )
    _print(asyncio.run(_ask(options, query)), output)


def _read_price(values: Sequence[str], per: PriceUnit) -> Price:
    amounts: dict[str, float] = {}
    for value in values:
        # A comma parts two models' prices, but in `1,20` it is a decimal comma, which is refused.
        for entry in re.split(r",(?=[^,]*=)", value):
            model, _, text = entry.rpartition("=")
            try:
                amount = float(text)
            except ValueError:
                amount = math.nan
            if not 0 <= amount < 1e15:
                raise InputError(
                    f"--price {excerpt(value)}: write an amount of 0 or more, such as 1.20 or A10=1.20."
                )
            amounts[model.strip()] = amount
    return Price(amount=amounts.pop("", None), per=per, models=amounts)


async def _ask(options: Options, query: ReportQuery) -> Report:
    # The monitor is not started: a report needs no current readings.
    async with aclosing(build_monitor(options)) as monitor:
        return await ask_report(monitor, query)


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
            warn(f"warning: {DEMO_MARK}")
        for gap in result.gaps:
            warn(f"warning: {gap}")
    else:
        print_blocks(show_report(result))
