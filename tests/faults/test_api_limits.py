"""The limits on what the API server, or whatever answers in its place, can make gputop hold or wait for."""

import asyncio
import gzip
import itertools
from contextlib import asynccontextmanager

import pytest

from gputop.kube import client, watch
from gputop.kube.auth.kubeconfig import ClusterConfig
from gputop.kube.errors import ApiError
from gputop.model.k8s.objects import Pod
from gputop.util.errors import InputError
from gputop.util.http import HttpFetcher, parse_url
from gputop.util.units import MIB
from tests.lab.mock import serve
from tests.lab.processes import eventually

PODS = "/api/v1/pods"
EMPTY_LIST = b'{"metadata": {"resourceVersion": "1"}, "items": []}'
DEEP = b'{"a": ' + b"[" * 200_000


@asynccontextmanager
async def api_of(reply):
    with serve(reply) as server:
        api = client.ApiClient(ClusterConfig("lab", server.url))
        try:
            yield api, server.requests
        finally:
            await api.aclose()


async def failure(reply, request_seconds=None):
    """Return the error of a list that gets this reply, and the requests that it sent."""
    async with api_of(reply) as (api, requests):
        api.request_seconds = request_seconds
        with pytest.raises(ApiError) as caught:
            await api.list(PODS, Pod)
    return caught.value, requests


@pytest.mark.parametrize(
    "reply",
    [
        EMPTY_LIST.ljust(MIB + 1),
        itertools.repeat(b" " * 65536),
        (200, {"Content-Encoding": "gzip"}, gzip.compress(EMPTY_LIST.ljust(2 * MIB))),
    ],
    ids=["a byte over", "endless", "over once unpacked"],
)
async def test_an_answer_over_the_limit_is_refused(reply, monkeypatch):
    monkeypatch.setattr(client, "MAX_BODY_BYTES", MIB)
    error, _ = await failure(lambda _: reply)
    assert (error.reason, str(error)) == ("TooLarge", "Cannot list pods: the answer is over 1 MiB.")


async def test_an_answer_at_the_limit_is_read_and_a_list_asks_for_pages(monkeypatch):
    monkeypatch.setattr(client, "MAX_BODY_BYTES", MIB)
    async with api_of(lambda _: EMPTY_LIST.ljust(MIB)) as (api, requests):
        assert await api.list(PODS, Pod) == await api.list(PODS, Pod, chunk_size=7) == []
    assert [request.query["limit"] for request in requests] == ["500", "7"]


@pytest.mark.parametrize(
    ("reply", "message"),
    [((500, {}, itertools.repeat(b"x" * 65536)), "HTTP 500"), (DEEP, "not what Kubernetes sends")],
    ids=["endless error", "deep answer"],
)
async def test_an_endless_error_or_a_deep_answer_gives_a_short_message(reply, message):
    error, _ = await failure(lambda _: reply)
    assert (message in str(error), len(str(error)) < 1000) == (True, True)


async def test_a_list_whose_token_keeps_expiring_is_last_asked_for_whole_and_then_given_up():
    def reply(request):
        return (410, {}, b"") if "continue" in request.query else {"metadata": {"continue": "x"}, "items": []}

    error, requests = await failure(reply)
    starts = [request.query["limit"] for request in requests if "continue" not in request.query]
    assert (error.status, starts) == (410, ["500"] * client.MAX_LIST_RESTARTS + ["0"])


async def test_the_waits_that_a_server_asks_for_are_limited_in_total(monkeypatch):
    waits = []

    async def wait(seconds, call):
        waits.append(seconds)
        return True

    monkeypatch.setattr(client, "_wait_to_repeat", wait)
    error, _ = await failure(lambda _: (429, {"Retry-After": "25"}, b""))
    assert (error.status, waits) == (429, [25, 25])


@pytest.mark.parametrize("stalls_in", ["headers", "body"])
async def test_an_answer_that_stalls_is_given_up(stalls_in):
    def body(request):
        yield b"{"
        request.stopping.wait()

    def reply(request):
        if stalls_in == "headers":
            request.stopping.wait()
        return body(request)

    error, _ = await failure(reply, request_seconds=0.05)
    assert error.reason == "Timeout"


@pytest.mark.parametrize("events", [itertools.repeat(b"x" * 65536), DEEP + b"\n"], ids=["endless", "deep"])
async def test_a_watch_event_that_is_endless_or_deep_ends_the_watch(events, monkeypatch):
    monkeypatch.setattr(watch, "MAX_EVENT_BYTES", MIB)
    async with api_of(lambda request: events if "watch" in request.query else EMPTY_LIST) as (api, requests):
        pods = watch.Watch(api, PODS, Pod)
        running = asyncio.create_task(pods.run())
        try:
            await eventually(lambda: "something other than events" in str(pods.error))
        finally:
            running.cancel()
            await asyncio.wait([running])
    assert watch.WATCH_SECONDS[0] <= int(requests[1].query["timeoutSeconds"]) < watch.IDLE_SECONDS


async def test_a_fetch_takes_a_body_up_to_its_limit_counted_once_unpacked():
    packed = 200, {"Content-Encoding": "gzip"}, gzip.compress(b"\n" * 1024)
    with serve(lambda _: packed) as server:
        fetcher, smaller = (
            HttpFetcher(parse_url(server.url, "/"), limit_bytes=limit, timeout=60, direct=True)
            for limit in (1024, 1023)
        )
        try:
            assert len(await fetcher.read()) == 1024
            with pytest.raises(InputError, match="larger than the limit"):
                await smaller.read()
        finally:
            await smaller.aclose()
            await fetcher.aclose()


@pytest.mark.parametrize(("items", "requests_sent"), [([], 6), ([{"metadata": {"name": "a"}}] * 2, 3)])
async def test_a_list_that_never_ends_is_given_up(monkeypatch, items, requests_sent):
    monkeypatch.setattr(client, "MAX_LIST_PAGES", 5)
    monkeypatch.setattr(client, "MAX_LIST_ITEMS", 5)
    error, requests = await failure(lambda _: (200, {}, {"metadata": {"continue": "more"}, "items": items}))
    assert "the list is over 5 objects or 5 pages" in str(error)
    assert len(requests) == requests_sent
