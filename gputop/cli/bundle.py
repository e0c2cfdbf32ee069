"""The `gputop bundle` command."""

from pathlib import Path
from shlex import quote

import click

from gputop import __version__
from gputop.cli.advice_output import print_blocks
from gputop.install.bundle import PARTS, write_bundle
from gputop.render.blocks import Paragraph, heading
from gputop.render.table import Table


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, readable=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace the parts of an earlier bundle in DIR.")
def bundle(folder: Path, force: bool) -> None:
    """Write the chart, manifests, alerts, dashboards, runbooks and the image's build context into DIR.

    It needs no cluster and no network.

    \b
    Examples:
      gputop bundle gputop-bundle
      docker build --tag registry.example.com/gputop-exporter:1 gputop-bundle/image
    """
    write_bundle(folder, replace=force)
    image = f"registry.example.com/gputop-exporter:{__version__}"
    commands = (
        f"docker build --tag {image} {quote(str(folder / 'image'))}",
        f"docker push {image}",
        f"gputop install --image {image}",
    )
    print_blocks(
        [
            Paragraph(f"Wrote gputop {__version__} to {folder}."),
            Paragraph(),
            Table(("PATH", "HOLDS"), PARTS),
            *heading("Next, with your registry's name:"),
            *(Paragraph(command, "command", 2) for command in commands),
        ]
    )
