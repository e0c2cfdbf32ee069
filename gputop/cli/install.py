"""The `gputop install` command."""

import asyncio
import re
import sys
from collections.abc import Coroutine
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from gputop.actions.command_line import ActionCommand, confirmation_options, value_option
from gputop.cli.advice_output import print_blocks
from gputop.cli.confirm import confirm
from gputop.cli.connect import build_cluster_monitor
from gputop.cli.doctor import run_doctor
from gputop.cli.options import Options, common_options, reworded
from gputop.cli.output import say, warn
from gputop.cli.signals import cancel_on_stop_signals
from gputop.install.installer import Installer, InstallRequest
from gputop.install.own_values import ValueFlags
from gputop.install.plan import InstallPlan
from gputop.install.rollout import RolloutWatch
from gputop.install.show import show_plan, values_file
from gputop.install.values import image_values, read_values
from gputop.kube.client import ApiClient
from gputop.model.chart import DEFAULT_NAMESPACE
from gputop.model.cluster_ref import ClusterRef
from gputop.model.severity import Severity
from gputop.render.blocks import DEMO_MARK, demo_mark, heading
from gputop.util.errors import GputopError, InputError, RefusedError
from gputop.util.text import excerpt

_DEFAULT_TIMEOUT_SECONDS = 300
_EXPORTER_CHECKS = ("exporter", "hostpid", "kubelet", "nvml")
"""doctor's checks whose errors mean that the install does not work."""


@reworded(namespace=f"The release's namespace. Default: {DEFAULT_NAMESPACE}.")
@click.command(cls=ActionCommand)
@common_options
@click.option("--image", metavar="REF", help="The exporter's image. An upgrade keeps the one that it has.")
@click.option("--release", metavar="NAME", help="The Helm release. Default: the namespace's, or gputop.")
@click.option(
    "-f",
    "--values",
    "files",
    multiple=True,
    type=click.Path(readable=False, allow_dash=True),
    metavar="FILE",
    help="A file of chart values. Repeatable.",
)
@click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Chart values, as for Helm. Repeatable."
)
@click.option(
    "--unset",
    "unset_keys",
    multiple=True,
    metavar="KEY",
    help="Forget a value that you gave earlier. Repeatable.",
)
@click.option("--reset-values", is_flag=True, help="Forget all of those values, except the image.")
@click.option("--move", is_flag=True, help="Move the release here from the namespace that it is in.")
@click.option("--no-wait", is_flag=True, help="Do not wait for the pods, and do not run doctor.")
@value_option(
    "timeout", "DURATION", "How long to wait for the pods to be Ready; 0 means no limit. Default: 5m."
)
@click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "yaml"]),
    default="table",
    help="Output format. With yaml, print the values for GitOps and change nothing. Default: table.",
)
@partial(confirmation_options, on_server="Helm renders the chart against the cluster too")
def install(
    options: Options,
    image: str | None,
    release: str | None,
    files: tuple[str, ...],
    assignments: tuple[str, ...],
    unset_keys: tuple[str, ...],
    reset_values: bool,
    move: bool,
    no_wait: bool,
    timeout: float | None,
    output: str,
    dry_run: str,
    yes: bool,
) -> None:
    """Install or upgrade the exporters, alerts and dashboards with Helm.

    It chooses the chart's values for this cluster, shows each with its reason, runs Helm, waits for the pods
    and runs doctor. Your own values override the choices, and upgrades keep them. The namespace is gputop,
    unless -n gives another. `gputop bundle` writes what you need to build the image.

    \b
    Examples:
      gputop install --image registry.example.com/gputop-exporter:1
      gputop install --set monitors.interval=30s
      gputop install --image registry.example.com/gputop-exporter:1 -o yaml > values.yaml
    """
    if release is not None and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,51}[a-z0-9])?", release):
        raise InputError(f"{excerpt(release)} is not a release name. Use up to 53 of a-z, 0-9 and -.")
    request = InstallRequest(
        namespace=options.namespace or DEFAULT_NAMESPACE,
        release=release or "",
        values=ValueFlags(
            image={} if image is None else image_values(image),
            files=[read_values(file) for file in files],
            assignments=assignments,
            unset_keys=unset_keys,
            reset=reset_values,
        ),
        move=move,
        values_only=output == "yaml",
    )
    seconds = _DEFAULT_TIMEOUT_SECONDS if timeout is None else timeout
    with TemporaryDirectory(prefix="gputop-install-") as folder:
        run = _install(options, request, Path(folder), dry_run, yes=yes, timeout=None if no_wait else seconds)
        if not asyncio.run(_until_stopped(run)):
            return
    print_blocks(heading("gputop doctor"))
    findings = run_doctor(replace(options, namespace=None)).findings
    if any(each.severity == Severity.ERROR and each.check in _EXPORTER_CHECKS for each in findings):
        sys.exit(1)


async def _until_stopped(work: Coroutine[None, None, bool]) -> bool:
    """Cancel the work on a signal, so that Helm is stopped and the temporary files are removed."""
    task = asyncio.create_task(work)
    with cancel_on_stop_signals(task, once=True):
        try:
            return await task
        except asyncio.CancelledError:
            warn("Stopped. It is safe to run this again.")
            raise click.Abort from None


async def _install(
    options: Options, request: InstallRequest, folder: Path, dry_run: str, *, yes: bool, timeout: float | None
) -> bool:
    """Return True once the pods of an install are Ready. With no `timeout`, do not wait for them."""
    monitor, api = build_cluster_monitor(options)
    async with monitor:
        installer = await Installer.create(api, await monitor.settled(), request, folder)
        plan = await installer.plan()
        if request.values_only:
            _print_warnings(monitor.ref, *plan.warnings, *plan.refusals)
            say((f"# {DEMO_MARK}\n" if monitor.demo else "") + values_file(plan))
            return False
        print_blocks([*demo_mark(monitor.demo), *show_plan(plan, monitor.place)])
        _print_warnings(monitor.ref, *plan.warnings)
        if plan.refusals:
            raise RefusedError(plan.refusals)
        # Helm cannot try a move, since the old release still owns the ClusterRoles.
        if dry_run == "client" or (dry_run == "server" and plan.moves_from):
            say("Dry run: nothing was changed.")
            return False
        _require_writable(api, is_dry_run=dry_run == "server")
        if dry_run == "server":
            await installer.apply(plan, dry_run=True)
            say(
                "Helm rendered the chart against the cluster, but sent it no object, and nothing was changed."
            )
            return False
        if not (yes or await confirm(monitor.place)):
            raise GputopError("Nothing was changed.")
        watch = RolloutWatch(monitor, api, plan)
        await _apply(installer, plan, monitor.ref)
        if timeout is None:
            say(f"Once its pods are Ready, check it with: {monitor.ref.join('gputop', 'doctor')}")
            return False
        say("Waiting for its pods. Ctrl+C stops the wait, and leaves the release installed.")
        await watch.wait(timeout, say)
        return True


def _print_warnings(ref: ClusterRef, *warnings: str) -> None:
    for warning in warnings:
        warn(f"warning: {ref.prose(warning)}")


def _require_writable(api: ApiClient, *, is_dry_run: bool) -> None:
    if not api.is_live:
        raise GputopError("Helm cannot install into a file or the demo. Add --dry-run, or -o yaml.")
    if api.readonly and not is_dry_run:
        raise GputopError(
            "Nothing was changed: gputop is read-only. Leave out --readonly, and check the settings."
        )


async def _apply(installer: Installer, plan: InstallPlan, ref: ClusterRef) -> None:
    revision, notes = await installer.apply(plan, dry_run=False)
    say(f"Helm release {plan.release} in {plan.namespace} is at revision {revision}.")
    for line in notes.splitlines():
        say(f"  {ref.command(line.strip())}" if line.startswith("  ") else line)
