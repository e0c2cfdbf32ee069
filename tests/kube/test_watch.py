"""Watches, on streams that are scripted to the byte."""

import asyncio
import json
import threading

import pytest

from gputop.kube import watch as watching
from gputop.kube.watch import Watch
from gputop.model.k8s.objects import Pod
from tests.lab.mock import serve
from tests.lab.processes import eventually

GONE = {"kind": "Status", "status": "Failure", "code": 410, "reason": "Expired"}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(watching, "FIRST_PAUSE_SECONDS", 0.01)


def pod(name, version="1", uid=None, **status):
    return {"metadata": {"name": name, "uid": uid or name, "resourceVersion": version}, "status": status}


def listing(version, *pods, token=""):
    return {"metadata": {"resourceVersion": version, "continue": token}, "items": pods}


def event(kind, obj):
    return json.dumps({"type": kind, "object": obj}, ensure_ascii=False).encode() + b"\n"


def silence(request):
    request.stopping.wait()
    yield b""


def script(*replies):
    """After its replies, the server leaves each watch open."""
    left = list(replies)
    return serve(lambda request: left.pop(0) if left else silence(request))


def asked(server):
    return [request.query.get("resourceVersion", "list") for request in server.requests]


async def test_each_watch_goes_on_from_the_last_event_or_bookmark(connect, follow):
    added = event("ADDED", pod("b", "6", message="é\u2028"))
    byte_by_byte = (bytes([byte]) for byte in added)
    bookmark = event("BOOKMARK", {"metadata": {"resourceVersion": "9"}})
    with script(listing("5", pod("a")), byte_by_byte, bookmark) as server:
        watch = follow(connect(server.url), params={"labelSelector": "x"})
        await eventually(lambda: asked(server) == ["list", "5", "6", "9"])
    assert watch.story() == [(None, "a"), (None, "b")]
    assert watch.items["b"].status.message == "é\u2028"
    assert {request.query["labelSelector"] for request in server.requests} == {"x"}
    assert server.requests[1].query["allowWatchBookmarks"] == "true"


@pytest.mark.parametrize("gone", [event("ERROR", GONE), (410, {}, GONE)], ids=["event", "status"])
async def test_a_new_list_reports_only_the_differences_and_deletions_first(connect, follow, gone):
    before = listing("5", pod("same"), pod("changes"), pod("db-0", uid="old"))
    after = listing("9", pod("same"), pod("changes", "7"), pod("db-0", uid="new"))
    with script(before, b"", gone, after) as server:
        watch = follow(connect(server.url))
        await eventually(lambda: asked(server) == ["list", "5", "5", "list", "9"])
        assert watch.story()[3:] == [("db-0", None), ("changes", "changes"), (None, "db-0")]
        assert (sorted(watch.items), watch.error) == (["changes", "new", "same"], None)


async def test_a_deletion_first_delivers_a_final_state_that_differs(connect, follow):
    events = event("DELETED", pod("plain", "6")) + event("DELETED", pod("killed", "7", phase="Failed"))
    with script(listing("5", pod("plain"), pod("killed")), events) as server:
        watch = follow(connect(server.url))
        await eventually(lambda: asked(server)[-1:] == ["7"])
    assert watch.story()[2:] == [("plain", None), ("killed", "killed"), ("killed", None)]
    assert watch.changes[-1][0].finished


async def test_the_first_page_shows_before_the_list_is_whole_and_run_does_not_list_again(connect):
    release = threading.Event()

    def second_page():
        release.wait(120)
        yield json.dumps(listing("5", pod("b"))).encode()

    with script(listing("5", pod("a"), token="next"), second_page()) as server:
        watch = Watch(connect(server.url), "/api/v1/pods", Pod)
        first = asyncio.create_task(watch.list_once())
        await eventually(lambda: watch.items)
        assert (list(watch.items), watch.synced.is_set()) == (["a"], False)
        release.set()
        await first
        running = asyncio.create_task(watch.run())
        await eventually(lambda: asked(server) == ["list", "list", "5"])
        running.cancel()
    assert (list(watch.items), watch.synced.is_set()) == (["a", "b"], True)


async def test_an_unreadable_object_is_passed_over_and_can_still_be_deleted(connect, follow):
    events = event("ADDED", pod("b", "6", phase=1)) + event("DELETED", pod("a", "7", phase=1))
    with script(listing("5", pod("a")), events) as server:
        watch = follow(connect(server.url))
        await eventually(lambda: asked(server) == ["list", "5", "7"])
    assert watch.items == {}


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (b"", "keeps closing immediately"),
        (b"Too many requests\n", "something other than events"),
        ((429, {}, b"Too many requests"), "HTTP 429"),
        (event("ERROR", {"kind": "Status", "code": 500, "message": "etcd is down"}), "etcd is down"),
    ],
)
async def test_a_failing_watch_says_why_keeps_its_items_and_backs_off(
    connect, follow, monkeypatch, reply, message
):
    pauses = []

    async def pause(seconds):
        pauses.append(seconds)
        if len(pauses) == 15:
            await asyncio.Event().wait()

    monkeypatch.setattr(watching, "STEADY_SECONDS", 3600)
    monkeypatch.setattr(watching, "asyncio", type("asyncio", (), {"sleep": pause, "Event": asyncio.Event}))
    with serve(lambda request: reply if "watch" in request.query else listing("5", pod("a"))) as server:
        watch = follow(connect(server.url))
        await eventually(lambda: len(pauses) == 15)
    assert message in str(watch.error)
    assert (watch.names(), asked(server).count("list")) == (["a"], 1)
    assert watching.LONGEST_PAUSE_SECONDS / 2 <= pauses[-1] <= watching.LONGEST_PAUSE_SECONDS


async def test_a_silent_connection_is_given_up(connect, follow, monkeypatch):
    monkeypatch.setattr(watching, "IDLE_SECONDS", 0.1)
    with script(listing("5", pod("a"))) as server:
        watch = follow(connect(server.url))
        await eventually(lambda: "no answer in time" in str(watch.error) and len(server.requests) > 2)
    assert asked(server)[:3] == ["list", "5", "5"]
