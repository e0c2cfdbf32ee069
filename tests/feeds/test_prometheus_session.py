"""All queries to one Prometheus share a session, its connections and its threads."""

import asyncio
import threading
from pathlib import Path

import certifi
import pytest

from gputop.feeds.prometheus import client
from gputop.model.settings import PrometheusSettings
from gputop.util.errors import GputopError
from tests.lab.mock import serve
from tests.lab.processes import free_port
from tests.lab.prometheus import Prometheus

EMPTY = {"status": "success", "data": {"resultType": "vector", "result": []}}


def connections_accepted(server):
    metrics = server.client.get("/metrics").text
    (line,) = (
        line for line in metrics.splitlines() if line.startswith("net_conntrack_listener_conn_accepted_total")
    )
    return int(line.split()[-1])


async def test_queries_reuse_one_connection_and_one_thread_and_survive_a_restart(tmp_path):
    with Prometheus(tmp_path) as server:
        prometheus = client.Prometheus(PrometheusSettings(url=server.url), None)
        connections, threads = connections_accepted(server), set(threading.enumerate())
        for number in range(20):
            assert (await prometheus.query(f"vector({number})"))[0].value == number
        assert connections_accepted(server) == connections + 1
        (thread,) = set(threading.enumerate()) - threads
        server.stop()
        server.start()
        answers = await asyncio.gather(*(prometheus.query(f"vector({number})") for number in range(5)))
        assert [answer[0].value for answer in answers] == list(range(5))
        prometheus.close()
        await asyncio.to_thread(thread.join)


async def test_a_query_that_hangs_holds_up_no_other():
    def reply(request):
        if request.query["query"] == "hangs":
            request.stopping.wait()
        return EMPTY

    with serve(reply) as server:
        prometheus = client.Prometheus(PrometheusSettings(url=server.url, timeout=3600), None)
        hanging = asyncio.create_task(prometheus.query("hangs"))
        assert await prometheus.query("up") == []
        hanging.cancel()
        assert await prometheus.query("up") == []


async def test_a_connection_that_is_closed_under_a_query_is_tried_once_more():
    replies = [None, EMPTY, None, None]
    with serve(lambda _: replies.pop(0)) as server:
        prometheus = client.Prometheus(PrometheusSettings(url=server.url), None)
        assert await prometheus.query("up") == []
        with pytest.raises(GputopError, match="Cannot reach Prometheus"):
            await prometheus.query("up")


async def test_a_rotated_token_is_sent_with_the_next_query(tmp_path):
    with serve(lambda _: EMPTY) as server:
        settings = PrometheusSettings(url=server.url, bearer_token_file=str(tmp_path / "token"))
        prometheus = client.Prometheus(settings, None)
        for token in ("first", "second"):
            (tmp_path / "token").write_text(token)
            await prometheus.query("up")
        assert [request.headers["Authorization"] for request in server.requests] == [
            "Bearer first",
            "Bearer second",
        ]


async def test_a_tilde_in_the_path_of_a_ca_file_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "ca.pem").write_bytes(Path(certifi.where()).read_bytes())
    settings = PrometheusSettings(url=f"https://127.0.0.1:{free_port()}", ca_file="~/ca.pem")
    with pytest.raises(GputopError, match="Cannot reach Prometheus"):
        await client.Prometheus(settings, None).query("up")
