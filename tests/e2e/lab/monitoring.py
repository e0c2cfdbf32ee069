"""A real Prometheus and Alertmanager, set up from the ConfigMaps of an installed chart."""

import json
import tempfile
from contextlib import ExitStack
from pathlib import Path

import yaml

from tests.lab.mock import serve
from tests.lab.prometheus import Alertmanager, Prometheus, read_config


class Monitoring:
    """`routing` is Alertmanager's config: a dict, YAML text or a Path.

    Each of its receivers is replaced by one of the same name that posts to a webhook of ours. Unless
    `keep_waits` is set, every route's `group_wait` and `group_interval` are cut to a second.
    """

    def __init__(self, tmp_path, cluster, routing, *, namespace="gputop", name="gputop", keep_waits=False):
        self._folder = Path(tempfile.mkdtemp(prefix="monitoring-", dir=tmp_path))
        self._cluster = cluster
        self._config_maps = f"/api/v1/namespaces/{namespace}/configmaps/{name}"
        self._routing = read_config(routing)
        if not keep_waits:
            self._routing["route"] = _without_waits(self._routing["route"])

    def __enter__(self):
        with ExitStack() as stack:
            self._webhook = stack.enter_context(serve(lambda _request: b""))
            hooks = {"webhook_configs": [{"url": self._webhook.url, "send_resolved": True}]}
            receivers = [{"name": receiver["name"]} | hooks for receiver in self._routing["receivers"]]
            self.alertmanager = stack.enter_context(
                Alertmanager(self._folder, self._routing | {"receivers": receivers})
            )
            self.prometheus = stack.enter_context(
                Prometheus(
                    self._folder,
                    self._scrape_config(),
                    rule_files=self._rule_files(),
                    alertmanager=self.alertmanager,
                    program="prometheus:kubernetes",
                )
            )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def delivered(self, alertname=None, status="firing"):
        """The alerts that the webhook got, oldest first, each with the name of its `receiver` added."""
        messages = [json.loads(request.body) for request in list(self._webhook.requests)]
        return [
            alert | {"receiver": message["receiver"]}
            for message in messages
            for alert in message["alerts"]
            if alert["status"] == status and alertname in (None, alert["labels"]["alertname"])
        ]

    def _scrape_config(self):
        config = yaml.safe_load(self._config_map("scrape-config")["config"])
        for job in config["scrape_configs"]:
            for discovery in job["kubernetes_sd_configs"]:
                discovery["kubeconfig_file"] = self._cluster.kubeconfig
        return config

    def _rule_files(self):
        files = {self._folder / name: text for name, text in self._config_map("rules").items()}
        for path, text in files.items():
            path.write_text(text)
        return list(files)

    def _config_map(self, suffix):
        return self._cluster.request("GET", f"{self._config_maps}-{suffix}")["data"]


def _without_waits(route):
    children = [_without_waits(child) for child in route.get("routes", [])]
    return route | {"group_wait": "1s", "group_interval": "1s", "routes": children}
