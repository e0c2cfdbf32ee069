"""Responses that a real API server does not give on demand."""

import ssl

import pytest

from gputop.kube.auth.kubeconfig import ClusterConfig, KubeconfigUser
from gputop.kube.client import MAX_THROTTLED_RETRIES, ApiClient
from gputop.kube.errors import ApiError
from gputop.model.k8s.objects import Pod
from tests.lab.mock import serve
from tests.lab.pki import Authority
from tests.lab.processes import free_port
from tests.lab.servers import write_kubeconfig

PODS = "/api/v1/pods"
THROTTLED = (429, {"Retry-After": "0"}, b"Too many requests, please try again later.\n")


def serve_in_order(*replies):
    left = iter(replies)
    return serve(lambda request: next(left))


def page(*names, token=""):
    return {"metadata": {"continue": token}, "items": [{"metadata": {"name": name}} for name in names]}


async def test_a_list_starts_over_when_its_token_expires(connect):
    gone = (410, {}, {"kind": "Status", "reason": "Expired"})
    with serve_in_order(page("stale", token="1"), gone, page("a", token="2"), page("b")) as server:
        assert [pod.name for pod in await connect(server.url).list(PODS, Pod)] == ["a", "b"]
    assert [request.query.get("continue") for request in server.requests] == [None, "1", None, "2"]


async def test_one_bad_item_costs_that_item_alone_and_a_null_costs_nothing(connect):
    items = [{"metadata": {"name": "a", "labels": None}}, {"spec": 7}, {"metadata": {"name": "b"}}]
    with serve_in_order({"items": items}) as server:
        api = connect(server.url)
        assert [pod.name for pod in await api.list(PODS, Pod)] == ["a", "b"]
    assert "$.spec" in api.skipped["pods"]


async def test_a_read_is_tried_again_when_throttled_but_not_for_ever(connect):
    with serve_in_order(THROTTLED, None, page("a")) as server:
        assert len(await connect(server.url).list(PODS, Pod)) == 1
    with serve(lambda request: THROTTLED) as server, pytest.raises(ApiError, match="Too many") as caught:
        await connect(server.url).list(PODS, Pod)
    assert (len(server.requests), caught.value.retry_after) == (MAX_THROTTLED_RETRIES + 1, 0)


BLOCKED = {"kind": "Status", "details": {"causes": [{"reason": "DisruptionBudget"}]}}


@pytest.mark.parametrize(
    ("reply", "message", "may_have_applied"),
    [
        (None, "may or may not have been made", True),
        ((504, {}, b""), "HTTP 504", True),
        ((403, {"Retry-After": "0"}, b""), "HTTP 403", False),
        ((429, {"Retry-After": "0"}, BLOCKED), "HTTP 429", False),
        ((429, {"Retry-After": "3600"}, b""), "HTTP 429", False),
    ],
)
async def test_a_write_is_sent_once_unless_a_repeat_is_asked_for(connect, reply, message, may_have_applied):
    with serve(lambda request: reply) as server, pytest.raises(ApiError, match=message) as caught:
        await connect(server.url).send("POST", PODS, {})
    assert (len(server.requests), caught.value.may_have_applied) == (1, may_have_applied)


@pytest.mark.parametrize("method", ["GET", "POST", "PATCH", "PUT", "DELETE"])
async def test_any_request_is_repeated_after_a_429_or_a_5xx_with_retry_after(connect, method):
    with serve_in_order(THROTTLED, (503, {"Retry-After": "0"}, b""), {"done": True}) as server:
        assert await connect(server.url).send(method, PODS) == {"done": True}


async def test_a_conflict_after_a_repeated_5xx_may_be_the_writes_own_doing(connect):
    replies = (500, {"Retry-After": "0"}, b""), (409, {}, b"")
    with serve_in_order(*replies) as server, pytest.raises(ApiError) as caught:
        await connect(server.url).send("PUT", PODS, {})
    assert (caught.value.status, caught.value.may_have_applied) == (409, True)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (b"<html>Sign in</html>", "not what Kubernetes sends"),
        (b"", "not what Kubernetes sends"),
        ({"status": "ok"}, "not what Kubernetes sends"),
        ((302, {"Location": "/login"}, b""), r"Found \(HTTP 302\)"),
        ((502, {}, b"<html>oops</html>"), r"Cannot list pods: Bad Gateway \(HTTP 502\)"),
        ((500, {}, {"message": "a\x1b[2J\nb"}), "a\ufffd.2J b"),
        ((200, {"Content-Encoding": "gzip"}, b"not gzip"), "Lost the connection"),
    ],
)
async def test_an_unexpected_response_is_a_plain_error(connect, reply, message):
    with serve(lambda request: reply) as server, pytest.raises(ApiError, match=message):
        await connect(server.url).list(PODS, Pod)


async def test_an_absent_server_is_named(connect):
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(ApiError, match=f"at {url}: connection refused") as caught:
        await connect(url).get("/version", dict)
    assert caught.value.status == 0


async def test_basic_auth_behind_a_path_prefix_with_an_old_authority(connect, tmp_path):
    authority, tls = Authority(tmp_path, old=True), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue("rancher", hosts=["127.0.0.1"]))
    with serve(lambda request: page(), tls=tls) as server:
        cluster = {"server": f"{server.url}/k8s/clusters/c-1/", "certificate-authority": str(authority.cert)}
        api = connect(write_kubeconfig(tmp_path / "config", cluster, {"username": "a", "password": "b"}))
        await api.list(PODS, Pod)
    (request,) = server.requests
    assert (request.path, request.headers["Authorization"]) == ("/k8s/clusters/c-1/api/v1/pods", "Basic YTpi")


async def test_no_token_is_sent_across_a_network_in_the_clear():
    api = ApiClient(ClusterConfig("plain", "http://api.invalid", user=KubeconfigUser(token="SECRET")))
    assert await api.bearer_token() is None


@pytest.mark.parametrize(
    ("cluster", "user", "message"),
    [
        ({}, {"token": "SECRET\nmore"}, "has invalid characters"),
        ({}, {"tokenFile": "missing"}, "missing cannot be read"),
        ({}, {"client-certificate-data": "SECRET!"}, "not base64"),
        ({}, {"client-certificate-data": "YWJj", "client-key-data": "YWJj"}, "matching pair"),
        ({}, {"auth-provider": {"name": "gcp"}}, "gke-gcloud-auth-plugin"),
        ({}, {"as": "a\nb"}, "control character"),
        ({"certificate-authority": "missing"}, {}, "Cannot read certificate-authority"),
        ({"certificate-authority-data": "YWJj"}, {}, "no PEM certificate"),
        ({"proxy-url": "ftp://u:SECRET@p.invalid"}, {}, "not an http, https or socks5 URL"),
    ],
)
async def test_unusable_credentials_are_named_and_never_quoted(connect, tmp_path, cluster, user, message):
    cluster = cluster | {"server": f"https://127.0.0.1:{free_port()}"}
    with pytest.raises(ApiError, match=message) as caught:
        await connect(write_kubeconfig(tmp_path / "config", cluster, user)).get("/version", dict)
    assert "SECRET" not in str(caught.value)


async def test_an_old_server_leaves_the_name_to_the_kubeconfig(connect):
    with serve_in_order((404, {}, b"")) as server:
        assert await connect(server.url).whoami() == "lab"
