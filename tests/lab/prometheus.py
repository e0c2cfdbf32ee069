"""Real Prometheus, VictoriaMetrics and Alertmanager on loopback, ready on entry and stopped on exit.

    with Prometheus(tmp_path, targets=["127.0.0.1:9450"], rule_files=[rules]) as prometheus:
        series = wait_for(lambda: prometheus.query("up == 1"))   # [{"metric": {...}, "value": [time, "1"]}]

    with Alertmanager(tmp_path, config) as manager, Prometheus(tmp_path, alertmanager=manager): ...

Prometheus takes about 5 s to notice its targets, so share one between tests where you can.
"""

import re
import signal
import ssl
import tempfile
from pathlib import Path

import httpx
import yaml

from tests.lab.processes import Process, free_port, wait_for
from tests.lab.tools import tool


class _Server:
    _ready_path = "/-/ready"

    def __init__(self, tmp_path, name, scheme="http", program=None, **client_options):
        self.folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=tmp_path))
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"{scheme}://{self.address}"
        self.client = httpx.Client(base_url=self.url, timeout=60, trust_env=False, **client_options)
        self.process = None
        self._command = [tool(program or name)]

    def start(self):
        """Also after `stop`, on the same port and data."""
        # An unpacked Alertmanager finds its default templates from the root of its package.
        root = self._command[0].parent.parent.parent
        self.process = Process(self._command, self.folder / "log", cwd=root)
        self.process.wait_until(lambda: self.client.get(self._ready_path).is_success)
        return self

    def stop(self):
        self.process.stop(signal.SIGTERM, timeout=10)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.process.stop()
        self.client.close()

    def _write(self, name, content):
        path = self.folder / name
        path.write_text(yaml.safe_dump(content))
        return path


def read_config(config):
    """A dict, YAML text or the path of a file."""
    if isinstance(config, Path):
        config = config.read_text()
    return yaml.safe_load(config) if isinstance(config, str) else dict(config or {})


class _Store(_Server):
    def query(self, promql, at=None):
        """The `result` of an instant query, now or at a Unix time."""
        response = self.client.post("/api/v1/query", data={"query": promql} | ({"time": at} if at else {}))
        if not response.is_success:
            raise ValueError(f"{promql}: {response.text}")
        return response.json()["data"]["result"]

    def values(self, promql, *labels, at=None):
        """`values("up", "job")` is `{"gputop": 1.0}`; with several labels the keys are tuples."""
        found = {}
        for series in self.query(promql, at):
            key = tuple(series["metric"].get(label, "") for label in labels)
            found[key[0] if len(key) == 1 else key] = float(series["value"][1])
        return found


class Prometheus(_Store):
    """`targets` are `HOST:PORT`, scraped each second as job `gputop` with honor_labels.

    `config` (a dict, YAML text or a Path) replaces top-level sections of that. `data_dir` is an existing
    TSDB, such as promtool's backfill makes. `web_config` turns on TLS or basic auth; with the latter, give
    `auth=(user, password)` for our own requests. In the `netns` fixture, `host="0.0.0.0"` lets the service
    proxy reach it. `program` names another build in `tools.py`.
    """

    def __init__(
        self,
        tmp_path,
        config=None,
        *,
        targets=(),
        rule_files=(),
        data_dir=None,
        web_config=None,
        auth=None,
        alertmanager=None,
        host="127.0.0.1",
        program=None,
        flags=(),
    ):
        web = read_config(web_config)
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        scheme = "https" if "tls_server_config" in web else "http"
        super().__init__(tmp_path, "prometheus", scheme, program, auth=auth, verify=unverified)
        job = {"job_name": "gputop", "honor_labels": True, "static_configs": [{"targets": list(targets)}]}
        usual = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "scrape_configs": [job],
            "rule_files": [str(Path(file).resolve()) for file in rule_files],
        }
        if alertmanager:
            usual["alerting"] = {"alertmanagers": [{"static_configs": [{"targets": [alertmanager.address]}]}]}
        self._command += [
            f"--config.file={self._write('prometheus.yml', usual | read_config(config))}",
            f"--web.config.file={self._write('web.yml', web)}",
            f"--web.listen-address={host}:{self.port}",
            f"--storage.tsdb.path={data_dir or self.folder / 'data'}",
            "--storage.tsdb.retention.time=100y",
            *flags,
        ]


class VictoriaMetrics(_Store):
    """The single-node server, with its default latency offset. It scrapes nothing: `load` fills it."""

    _ready_path = "/health"

    def __init__(self, tmp_path, *, flags=()):
        super().__init__(tmp_path, "victoria-metrics")
        self._loaded = 0
        self._command += [
            f"-httpListenAddr={self.address}",
            f"-storageDataPath={self.folder / 'data'}",
            "-retentionPeriod=10y",
            *flags,
        ]

    def load(self, text):
        """Store samples in the text format, each with a Unix time in seconds, and make them searchable."""
        self.client.post("/api/v1/import/prometheus", content=text).raise_for_status()
        lines = sum(not line.startswith("#") for line in text.splitlines())
        self._loaded += lines
        wait_for(lambda: self._searchable_rows() == self._loaded)
        self.client.get("/internal/force_flush").raise_for_status()  # for the index

    def _searchable_rows(self):
        """A forced flush does not wait for rows that a background flush has already taken."""
        self.client.get("/internal/force_flush").raise_for_status()
        counts = re.findall(
            r'^vm_rows{type="storage/\w+"} (\d+)', self.client.get("/metrics").text, re.MULTILINE
        )
        return sum(map(int, counts))


class Alertmanager(_Server):
    """`config` is a dict, YAML text or a Path."""

    def __init__(self, tmp_path, config):
        super().__init__(tmp_path, "alertmanager")
        self._command += [
            f"--config.file={self._write('alertmanager.yml', read_config(config))}",
            f"--web.listen-address={self.address}",
            f"--storage.path={self.folder / 'data'}",
            "--cluster.listen-address=",
        ]

    def send(self, alerts):
        """Each is like `{"labels": {...}, "annotations": {...}}`."""
        self.client.post("/api/v2/alerts", json=alerts).raise_for_status()

    def alerts(self):
        return self.client.get("/api/v2/alerts").raise_for_status().json()
