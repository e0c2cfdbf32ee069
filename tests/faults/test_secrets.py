"""No token, password or command line reaches a log, a page or a crash report."""

import asyncio
import sys

from gputop.cli.connect import build_monitor
from gputop.cli.options import Options
from gputop.kube.client import ApiClient
from gputop.tui.app import GputopApp
from tests.faults.rig import goes_down, injected, scraped
from tests.lab.exporter import Exporter, GpuNode, run
from tests.lab.mock import serve
from tests.lab.servers import write_kubeconfig

SECRET = "s3cret-" + "of-the-test"
CRASH = """
from gputop.kube.client import ApiClient

async def crash(self, call, identity):
    headers = dict(self._build_request(call, identity).headers)
    raise RuntimeError("planted")

ApiClient._exchange = crash
"""


def quoting(request):
    """As a careless gateway's error page does."""
    return 502, {}, f"Bad request: {request.headers['Authorization']}".encode()


def kubeconfig(tmp_path, server):
    """The token comes from a plugin, which has it on its command line too."""
    script = "import json, sys; print(json.dumps({'status': {'token': sys.argv[1]}}))"
    user = {"exec": {"command": sys.executable, "args": ["-Sc", script, SECRET]}}
    return write_kubeconfig(tmp_path / "kubeconfig", {"server": server.url}, user)


def test_a_pods_command_line_and_a_pages_password_stay_out_of_the_exporter(stack, api_server, tmp_path):
    node = stack.enter_context(GpuNode(tmp_path, "gpu-1", api_server))
    container = {"name": "main", "image": "none", "command": ["serve", f"--key={SECRET}"]}
    container |= {"env": [{"name": "KEY", "value": SECRET}]}
    pod = {"spec": {"containers": [container]}, "annotations": {"key": SECRET}}
    process = node.run("ml/serve", pod=pod, memory_mib=100)
    (node.proc.root / str(process.pid) / "cmdline").write_text(f"serve\0--key={SECRET}\0")
    dcgm = stack.enter_context(serve(quoting))
    exporter = node.start("--dcgm", f"http://ann:{SECRET}@{dcgm.address}/metrics?key={SECRET}")
    with scraped(exporter):
        exporter.expect("gputop_pod_gpu_slices", "pod", {"serve": 0})
        goes_down(exporter, "dcgm", "answered 502")
        exporter.get(f"/other?key={SECRET}")
    told = exporter.output() + exporter.page() + exporter.get("/snapshot").text
    assert [secret for secret in (SECRET, api_server.token) if secret in told] == []


def test_a_token_that_a_server_quotes_back_is_hidden(stack, tmp_path):
    server = stack.enter_context(serve(quoting))
    config = kubeconfig(tmp_path, server)
    exporter = stack.enter_context(Exporter(tmp_path, "--role", "cluster", "--kubeconfig", config))
    goes_down(exporter, "kubernetes", "Bad request: Bearer [hidden]")
    assert SECRET not in exporter.output() + exporter.page() + exporter.get("/snapshot").text

    def refusing(request):
        return 400, {}, {"status": "error", "error": request.headers["Authorization"]}

    prometheus = stack.enter_context(serve(refusing))
    done = run("gputop", "status", "--prometheus", f"http://ann:{SECRET}@{prometheus.address}")
    assert done.stderr == f"error: {prometheus.url} answered 400. Basic [hidden]\n"


def test_a_login_plugin_that_quotes_its_arguments_gives_no_secret_away(stack, tmp_path):
    plugin = {
        "command": "/bin/sh",
        "args": [
            "-c",
            'echo "$* $API_KEY" >&2; exit 2',
            "login",
            f"--secret=1{SECRET}",
            "--token",
            f"2{SECRET}",
        ],
        "env": [{"name": "API_KEY", "value": f"3{SECRET}"}],
    }
    server = stack.enter_context(serve(quoting))
    config = write_kubeconfig(tmp_path / "kubeconfig", {"server": server.url}, {"exec": plugin})
    exporter = stack.enter_context(Exporter(tmp_path, "--role", "cluster", "--kubeconfig", config))
    goes_down(exporter, "kubernetes", "exit code 2: --secret=[hidden] --token [hidden] [hidden]")
    assert SECRET not in exporter.output()


def test_a_crash_of_the_exporter_ends_it_and_shows_no_variable(stack, tmp_path):
    flags = ("--kubeconfig", kubeconfig(tmp_path, stack.enter_context(serve(quoting))), "--role", "cluster")
    done = run("gputop-exporter", *flags, "--listen", "127.0.0.1:0", env=injected(tmp_path, CRASH))
    assert (done.returncode, "RuntimeError: planted" in done.stderr) == (1, True)
    assert SECRET not in done.stdout + done.stderr


async def test_a_crash_of_the_tui_shows_no_variable(stack, tmp_path, monkeypatch, capfd):
    async def crash(self, call, identity):
        headers = dict(self._build_request(call, identity).headers)
        assert SECRET in headers["authorization"]
        raise RuntimeError("planted")

    monkeypatch.setattr(ApiClient, "_exchange", crash)
    config = kubeconfig(tmp_path, stack.enter_context(serve(quoting)))
    async with build_monitor(Options(kubeconfig=config)) as monitor:
        app = GputopApp(monitor)
        await asyncio.wait_for(app.run_async(headless=True), 60)
    report = "".join(capfd.readouterr())
    assert (app.return_code, "RuntimeError: planted" in report, SECRET in report) == (1, True, False)
