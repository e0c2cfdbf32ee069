"""The `gputop-exporter` command."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import sys

import click

from gputop import __version__
from gputop.feeds.informer import ClusterInformer
from gputop.kube.auth.kubeconfig import load_config
from gputop.kube.client import ApiClient
from gputop.model.settings import Settings
from gputop.settings import load_settings
from gputop.util.errors import GputopError
from gputop.util.text import printable_lines
from gputop_exporter.cluster_collector import ClusterCollector
from gputop_exporter.collectors import Collector, NodeCollector
from gputop_exporter.demo_collector import DemoCollector
from gputop_exporter.exporter import Exporter
from gputop_exporter.restart import EXIT_CODE, NeedsNewContainerError
from gputop_exporter.server import serve


@click.command(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option("--listen", metavar="HOST:PORT", help="The address to listen on. Default: :9450.")
@click.option(
    "--role",
    metavar="node|cluster",
    help="Export this node's GPUs and pods, or the cluster's state. Default: node.",
)
@click.option("--node-name", metavar="NAME", help="This node's name. Default: $NODE_NAME, then the hostname.")
@click.option("--interval", metavar="SECONDS", help="The time between readings. Default: 2.")
@click.option(
    "--dcgm", metavar="URL|auto", help="dcgm-exporter's metrics URL; auto finds its pod on this node."
)
@click.option(
    "--pod-resources", metavar="SOCKET", help="The kubelet's pod-resources socket. Default: the usual paths."
)
@click.option("--proc-root", metavar="DIR", help="The host's /proc. Default: /proc.")
@click.option(
    "--kubeconfig",
    metavar="FILE",
    help="The kubeconfig. Default: as for kubectl, then the pod's service account.",
)
@click.option("--config", metavar="FILE", help="The settings file. Default: ~/.config/gputop/config.yaml.")
@click.option(
    "--read-logs",
    is_flag=True,
    help="With --role cluster: look for CUDA out-of-memory errors in the logs of failed GPU containers.",
)
@click.option("--once", is_flag=True, help="Print the metrics once and exit.")
@click.option("--demo", is_flag=True, help="Serve a simulated fleet.")
@click.version_option(__version__, message="gputop-exporter %(version)s")
def main(
    kubeconfig: str | None, config: str | None, once: bool, demo: bool, read_logs: bool, **flags: str | None
) -> None:
    """Export usage per GPU, per pod and per time-slice to Prometheus.

    Serves /metrics, /snapshot, /healthz and /readyz. Each setting can also be an environment variable, such
    as GPUTOP_LISTEN.

    \b
    Examples:
      gputop-exporter --demo --once
      gputop-exporter --dcgm http://localhost:9400/metrics
      gputop-exporter --role cluster
    """
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("gputop").setLevel(logging.WARNING if once else logging.INFO)
    try:
        flags_by_key = {key if key == "interval" else f"exporter.{key}": text for key, text in flags.items()}
        settings = load_settings(config, flags_by_key, warn=logging.getLogger("gputop").warning)
        asyncio.run(_run(settings, kubeconfig, once=once, demo=demo, read_logs=read_logs))
    except GputopError as error:
        click.echo(f"error: {printable_lines(str(error))}", err=True)
        sys.exit(EXIT_CODE if isinstance(error, NeedsNewContainerError) else 1)


def _demo_role(settings: Settings) -> tuple[Collector, ApiClient]:
    from gputop.demo.simulation import Simulation

    simulation = Simulation(settings)
    api = simulation.cluster.api("demo")
    cluster = ClusterCollector(ClusterInformer(api, settings.targets), settings.interval)
    if settings.exporter.role == "cluster":
        return cluster, api
    return DemoCollector(simulation.read, cluster, settings.exporter.node_name), api


def _real_role(
    settings: Settings, kubeconfig: str | None, *, read_logs: bool
) -> tuple[Collector, ApiClient | None]:
    config = load_config(kubeconfig)
    api = ApiClient(config, readonly=True) if config else None
    if settings.exporter.role == "node":
        name = settings.exporter.node_name or os.environ.get("NODE_NAME") or socket.gethostname().lower()
        return NodeCollector(name, settings, api), api
    if api is None:
        raise GputopError(
            "The cluster exporter needs a cluster, but found no kubeconfig. "
            "Run it in a pod, or pass --kubeconfig."
        )
    cluster = ClusterInformer(api, settings.targets, gpu_pods_only=True)
    return ClusterCollector(cluster, settings.interval, read_logs=read_logs), api


async def _run(
    settings: Settings, kubeconfig: str | None, *, once: bool, demo: bool, read_logs: bool
) -> None:
    role, api = _demo_role(settings) if demo else _real_role(settings, kubeconfig, read_logs=read_logs)
    exporter = Exporter(role, settings.exporter.role, settings.interval, demo=demo)
    work = asyncio.create_task(_print_once(exporter) if once else _serve(exporter, settings.exporter.listen))
    watching = asyncio.create_task(role.watch())

    def stop_if_failed(task: asyncio.Task[None]) -> None:
        # A watch runs for ever. If a bug ends it, we must not go on serving what it last saw.
        if not task.cancelled() and task.exception() is not None:
            work.cancel()

    watching.add_done_callback(stop_if_failed)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, work.cancel)
    try:
        with contextlib.suppress(asyncio.CancelledError):
            await work
    finally:
        watching.cancel()
        await role.aclose()
        with contextlib.suppress(asyncio.CancelledError):
            await watching
        if api is not None:
            await api.aclose()


async def _print_once(exporter: Exporter) -> None:
    await exporter.round(None)
    click.echo(exporter.metrics(), nl=False)


async def _serve(exporter: Exporter, listen: str) -> None:
    async with serve(exporter, listen):
        await exporter.run()
