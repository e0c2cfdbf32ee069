"""Clients that flood or stall the exporter which the test has started on loopback."""

import os
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest

from gputop_exporter.server import MAX_CONNECTIONS, MAX_REQUEST_BYTES
from tests.faults.rig import injected
from tests.lab.exporter import Exporter
from tests.lab.processes import wait_for

GET = b"GET /snapshot HTTP/1.1\r\nHost: x\r\n\r\n"
KINDS = {
    "silent": b"",
    "half a request": GET[:-2],
    "never reads": GET * 200,
    "endless headers": GET[:-2] + b"X: %b\r\n" % (b"y" * 8000) * 100,
    "endless body": GET[:-2] + b"Content-Length: 1000000000\r\n\r\n" + bytes(200_000),
    "no HTTP": b"\x16\x03\x01 not a request\r\n\r\n",
}


@pytest.fixture(scope="module")
def exporter(tmp_path_factory):
    flags = ("--demo", "--node-name", "vdi-a-01", "--interval", "2")
    with Exporter(tmp_path_factory.mktemp("exporter"), *flags) as exporter:
        yield exporter


def connect(stack, exporter, data):
    client = stack.enter_context(socket.socket())
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    client.settimeout(60)
    client.connect(("127.0.0.1", exporter.port))
    with suppress(ConnectionError):
        client.sendall(data)
    return client


def descriptors(exporter):
    return len(os.listdir(f"/proc/{exporter.pid}/fd"))


def resident_mib(exporter):
    return int(Path(f"/proc/{exporter.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


@pytest.mark.parametrize("kind", KINDS)
def test_many_such_clients_neither_grow_the_exporter_nor_starve_a_scrape(exporter, kind):
    exporter.page()
    opened, memory, log = descriptors(exporter), resident_mib(exporter), exporter.output()
    with ExitStack() as stack:
        for _ in range(4):
            for _ in range(MAX_CONNECTIONS):
                connect(stack, exporter, KINDS[kind])
            assert "gputop_gpu_up{" in exporter.page()
        assert descriptors(exporter) <= opened + MAX_CONNECTIONS + 8
        assert resident_mib(exporter) <= memory + 30
    wait_for(lambda: descriptors(exporter) <= opened)
    assert exporter.output() == log


def test_a_flood_from_one_address_does_not_close_anothers_connection(stack, exporter):
    scraper = stack.enter_context(socket.socket())
    scraper.bind(("127.0.0.2", 0))
    scraper.settimeout(60)
    scraper.connect(("127.0.0.1", exporter.port))
    flood = [connect(stack, exporter, b"") for _ in range(2 * MAX_CONNECTIONS)]
    with suppress(ConnectionError):
        assert flood[0].recv(1) == b""
    scraper.sendall(GET)
    assert scraper.recv(15) == b"HTTP/1.1 200 OK"


def test_a_scraper_that_keeps_its_connection_is_never_cut_off(exporter):
    with httpx.Client(base_url=exporter.url, trust_env=False, timeout=60) as client:
        headers = {"Cookie": "x" * 1000}
        codes = {client.get("/healthz", headers=headers).status_code for _ in range(MAX_REQUEST_BYTES // 400)}
    assert codes == {200}


def test_a_bug_in_one_page_is_logged_once_and_the_others_are_served(tmp_path):
    flag = tmp_path / "broken"
    plant = f"""
import os
from gputop_exporter.exporter import Exporter
whole = Exporter.snapshot
Exporter.snapshot = lambda self: 1 / 0 if os.path.exists({str(flag)!r}) else whole(self)
"""
    with Exporter(tmp_path, "--demo", "--role", "cluster", env=injected(tmp_path, plant)) as exporter:
        flag.touch()
        assert [exporter.get(path).status_code for path in ("/snapshot", "/metrics") * 3] == [500, 200] * 3
        flag.unlink()
        assert exporter.get("/snapshot").status_code == 200
        assert [exporter.output().count(words) for words in ("ZeroDivisionError", "is back")] == [1, 1]
