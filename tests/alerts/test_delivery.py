import json

import yaml

from tests.chart.node import exporter, shared_gpu
from tests.lab.mock import serve
from tests.lab.processes import wait_for
from tests.lab.prometheus import Alertmanager, Prometheus
from tools.generate.rule_tests import ALERTS_FOLDER, RULE_FILES


def routing_to(url):
    """The shipped routing, with its waits cut to a second."""
    config = yaml.safe_load((ALERTS_FOLDER / "alertmanager.yml").read_text())
    (gputop_route,) = config["route"]["routes"]
    for route in (gputop_route, *gputop_route["routes"]):
        route |= {"group_wait": "1s", "group_interval": "1s"}
    for receiver in config["receivers"]:
        receiver["webhook_configs"] = [{"url": url, "send_resolved": True}]
    return config


def test_a_full_gpu_reaches_a_webhook_with_its_culprit_and_then_resolves(api_server, tmp_path):
    with shared_gpu(tmp_path, api_server) as gpu, serve(lambda request: b"") as webhook:
        # Full from the first sample, so that the shipped rule's five minutes need not pass.
        gpu.use(1024, 21000)
        with (
            exporter(tmp_path, *gpu.flags, f"--kubeconfig={api_server.kubeconfig}", env=gpu.env) as address,
            Alertmanager(tmp_path, routing_to(webhook.url)) as manager,
            Prometheus(tmp_path, targets=[address], rule_files=RULE_FILES, alertmanager=manager),
        ):

            def delivered(status):
                for message in (json.loads(request.body) for request in list(webhook.requests)):
                    for alert in message["alerts"]:
                        if alert["status"] == status and alert["labels"].get("pod") == "desk-1":
                            return alert | {"receiver": message["receiver"]}
                return None

            fired = wait_for(lambda: delivered("firing"), timeout=120)
            gpu.use(1024, 2048)
            resolved = wait_for(lambda: delivered("resolved"), timeout=120)

    assert (fired["labels"]["alertname"], fired["receiver"]) == ("GputopVramNearlyFull", "gputop-ticket")
    summary = "VRAM of gpu-1 GPU 0 is 97.81% full; vdi/desk-1 is furthest over its VRAM budget."
    assert fired["annotations"]["summary"] == summary
    assert resolved["labels"] == fired["labels"]
