import httpx
import pytest

from gputop.kube import in_memory_server
from gputop.kube.errors import ApiError
from gputop.kube.in_memory_server import InMemoryApiServer
from gputop.model.k8s.objects import KubeObject, Pod
from tests.lab.processes import eventually

PDBS = "/apis/policy/v1/poddisruptionbudgets"


def pod(name, node="gpu-1", **meta):
    meta = {"name": name, "namespace": "team"} | meta
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": {"nodeName": node}}


async def test_a_watch_sees_objects_enter_change_and_leave_its_selection(follow):
    server = InMemoryApiServer([pod("a"), pod("elsewhere", "gpu-2")])
    watch = follow(server.api("file"), params={"fieldSelector": "spec.nodeName=gpu-1"})
    await watch.synced.wait()
    server.put(pod("a", labels={"x": "y"}))
    server.put(pod("a", uid="reborn"))
    server.remove(pod("a"))
    server.put(pod("elsewhere"))
    await eventually(lambda: watch.names() == ["elsewhere"])
    assert watch.story() == [
        (None, "a"),
        ("a", "a"),
        ("a", None),
        (None, "a"),
        ("a", None),
        (None, "elsewhere"),
    ]
    server.put(pod("elsewhere", "gpu-2"))
    await eventually(lambda: not watch.items)


async def test_a_watch_that_falls_behind_catches_up(follow, monkeypatch):
    monkeypatch.setattr(in_memory_server, "KEPT_EVENTS", 2)
    server = InMemoryApiServer([pod("a")])
    watch = follow(server.api("file"))
    await watch.synced.wait()
    server.remove(pod("a"))
    for name in "bcd":
        server.put(pod(name))
    await eventually(lambda: watch.names() == ["b", "c", "d"])


async def test_a_list_comes_in_pages_and_starts_again_after_a_change(monkeypatch):
    monkeypatch.setattr(in_memory_server, "PAGE_BYTES", 1)
    server = InMemoryApiServer([pod("c"), pod("b", "gpu-2"), pod("a")])
    pages = []
    async for page in server.api("file").pages("/api/v1/pods", Pod, {"fieldSelector": "spec.nodeName=gpu-1"}):
        pages.append((page.first, *(each.name for each in page.items)))
        if len(pages) == 1:
            server.put(pod("b"))
    assert pages == [(True, "a"), (True, "a"), (False, "b"), (False, "c")]


async def test_only_put_changes_what_is_served():
    given = pod("a")
    server = InMemoryApiServer([given])
    given["spec"]["nodeName"] = server.objects("Pod")[0]["spec"]["nodeName"] = "changed"
    assert (await server.api("file").get("/api/v1/namespaces/team/pods/a", Pod)).spec.node_name == "gpu-1"


async def test_a_kind_that_is_not_held_is_not_found_until_it_is_declared():
    server = InMemoryApiServer()
    api = server.api("file")
    assert await api.list("/api/v1/nodes", KubeObject) == []
    for path in (PDBS, "/api/v1/nodes/absent", "/api/v1/namespaces/a/pods/b/proxy/metrics", "/version"):
        with pytest.raises(ApiError) as caught:
            await api.get(path, dict)
        assert caught.value.status == 404
    server.serve("policy/v1", "PodDisruptionBudget")
    assert await api.list(PDBS, KubeObject) == []


async def test_a_file_refuses_writes_and_a_subclass_may_take_them():
    class Writable(InMemoryApiServer):
        async def write(self, request):
            return httpx.Response(200, json={"took": request.method})

    file, demo = InMemoryApiServer().api("file"), Writable().api("demo")
    with pytest.raises(ApiError, match="come from a file, which cannot be changed"):
        await file.send("PATCH", "/api/v1/nodes/a", {})
    assert await demo.send("PATCH", "/api/v1/nodes/a", {}) == {"took": "PATCH"}
    permissions = [
        await file.can("list", "pods"),
        await file.can("patch", "nodes"),
        await demo.can("patch", "nodes"),
    ]
    assert permissions == [True, False, True]
