import json
import os

import pytest
import rich.pretty
import yaml

from gputop.kube.auth import kubeconfig as kubeconfig_module
from gputop.kube.auth.kubeconfig import k3s_hint, list_contexts, load_config
from gputop.util.errors import InputError


def kubeconfig(path, name, *, current=True, server=None, user=None, cluster=None):
    path.parent.mkdir(exist_ok=True)
    content = {
        "current-context": name if current else "",
        "clusters": [
            {"name": name, "cluster": {"server": server or f"https://{name}.invalid"} | (cluster or {})}
        ],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }
    path.write_text(yaml.safe_dump(content))
    return str(path)


def test_the_first_file_to_set_the_context_or_a_name_wins(tmp_path, monkeypatch):
    files = [
        str(tmp_path / "missing"),
        "",
        kubeconfig(tmp_path / "a", "unset", current=False),
        kubeconfig(tmp_path / "b", "staging"),
        kubeconfig(tmp_path / "c", "staging", server="https://impostor.invalid"),
        kubeconfig(tmp_path / "d", "prod"),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(files))
    found = load_config()
    assert (found.context, found.server, found.namespace) == ("staging", "https://staging.invalid", "default")
    assert load_config(context="prod").server == "https://prod.invalid"
    assert list_contexts() == ["prod", "staging", "unset"]
    assert list_contexts(files[-1]) == ["prod"]


def test_relative_paths_belong_to_their_own_file(tmp_path):
    user = {"tokenFile": "token", "client-key": "/keys/key", "exec": {"command": "bin/login", "env": None}}
    found = load_config(
        kubeconfig(tmp_path / "sub/a", "a", user=user, cluster={"certificate-authority": "ca"})
    )
    assert found.cluster.certificate_authority == f"{tmp_path}/sub/ca"
    assert (found.user.token_file, found.user.client_key) == (f"{tmp_path}/sub/token", "/keys/key")
    assert found.user.exec.command == f"{tmp_path}/sub/bin/login"


def test_with_no_kubeconfig_there_is_no_cluster_unless_one_was_asked_for(tmp_path):
    assert (load_config(), list_contexts()) == (None, [])
    with pytest.raises(InputError, match="no kubeconfig to find context 'prod'"):
        load_config(context="prod")
    with pytest.raises(InputError, match="cannot be read: No such file"):
        load_config(str(tmp_path / "missing"))


def test_a_context_is_never_guessed(tmp_path):
    path = kubeconfig(tmp_path / "a", "prod", current=False)
    with pytest.raises(InputError, match="Pass --context with one of: prod"):
        load_config(path)
    with pytest.raises(InputError, match=r"no context 'prd'\. Did you mean 'prod'"):
        load_config(path, "prd")


@pytest.mark.parametrize(
    ("written", "used"),
    [
        ("https://rancher.invalid/k8s/clusters/c-1/", "https://rancher.invalid/k8s/clusters/c-1"),
        ("a.invalid:8080", "http://a.invalid:8080"),
        ("https://me:SECRET@[::1]:6443", "https://[::1]:6443"),
    ],
)
def test_server_addresses(tmp_path, written, used):
    assert load_config(kubeconfig(tmp_path / "a", "a", server=written)).server == used


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "defines no context"),
        ("just words", "is not of kind Config"),
        ("kind: Pod", "is not of kind Config"),
        ("users: 3", "'users' must be a list"),
        ("users:\n- user: {token: SECRET\n", "line 3, column 1"),
        ("current-context: a\ncontexts: [{name: a, context: {cluster: b}}]", "no cluster 'b'"),
        ("current-context: a\ncontexts: [{name: a, context: {cluster: [b]}}]", r"\$\.cluster"),
        (
            "current-context: a\ncontexts: [{name: a, context: {cluster: b}}]\nclusters: [{name: b}]",
            "no usable server",
        ),
    ],
)
def test_a_wrong_kubeconfig_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "a").write_text(text)
    with pytest.raises(InputError, match=message) as caught:
        load_config(str(tmp_path / "a"))
    assert "SECRET" not in str(caught.value)


def test_a_kubeconfig_saved_by_powershell_reads_the_same(tmp_path):
    path = kubeconfig(tmp_path / "a", "a")
    expected = load_config(path)
    (tmp_path / "a").write_bytes((tmp_path / "a").read_text().replace("\n", "\r\n").encode("utf-16"))
    assert load_config(path) == expected


def test_no_secret_is_in_a_repr(tmp_path):
    user = {"token": "SECRET", "password": "SECRET", "exec": {"command": "x", "args": ["SECRET"]}}
    found = load_config(
        kubeconfig(tmp_path / "a", "a", user=user, cluster={"proxy-url": "http://u:SECRET@p"})
    )
    assert "SECRET" not in json.dumps([repr(found), rich.pretty.pretty_repr(found), repr(found.user.exec)])


def test_k3s_is_pointed_out_where_it_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfig_module, "K3S_KUBECONFIG", tmp_path / "k3s.yaml")
    assert k3s_hint() is None
    (tmp_path / "k3s.yaml").touch()
    assert f"--kubeconfig {tmp_path}/k3s.yaml" in k3s_hint()
