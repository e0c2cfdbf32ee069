import itertools
import time

import pytest

from gputop.feeds.direct import DirectReader
from gputop.util.errors import GputopError
from tests.lab.mock import serve
from tests.lab.processes import free_port


@pytest.fixture
async def reader(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    yield (reader := DirectReader(0.5))
    await reader.aclose()


async def test_a_pod_is_read_without_the_proxy(reader):
    with serve(lambda request: request.path.encode()) as server:
        assert await reader.read("127.0.0.1", server.port, "snapshot", 100) == b"/snapshot"


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda _: (302, {"Location": "/elsewhere"}, b""), "answered 302"),
        (lambda _: itertools.repeat(b" " * 4096), "larger than the limit"),
        (lambda _: time.sleep(1) or b"", "did not answer in full"),
    ],
)
async def test_a_bad_answer_is_an_error_that_says_why(reader, reply, message):
    with serve(reply) as server, pytest.raises(GputopError, match=message):
        await reader.read("127.0.0.1", server.port, "snapshot", 100)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
async def test_a_closed_port_is_an_error_with_the_address(reader, host):
    with pytest.raises(GputopError, match=r"Cannot read http://(127.0.0.1|\[::1\]):"):
        await reader.read(host, free_port(), "snapshot", 100)
