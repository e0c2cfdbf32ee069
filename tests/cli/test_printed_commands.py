"""A command that gputop prints must act on the same cluster, as the same user, when it is pasted."""

import os
import re
import shlex

import pytest
import yaml

from gputop.actions.cordon import Cordon, CordonOptions
from gputop.actions.taints import SteeringTaints
from gputop.cli.connect import build_monitor
from gputop.cli.main import gputop
from gputop.cli.options import Options
from gputop.kube.auth import kubeconfig
from gputop.model.cluster_ref import ClusterRef
from gputop.model.k8s.scheduling import Taint
from tests.lab.in_process import run_here
from tests.plan.fleets import CASES

OBJECTS = str(CASES / "drain-strands-sessions-ocp.json")


@pytest.fixture
def prod(tmp_path, monkeypatch):
    """Two clusters whose context is `default`, as with k3s. The shell's own is home."""
    for name in ("home", "prod"):
        content = {
            "current-context": "default",
            "contexts": [{"name": "default", "context": {"cluster": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": f"https://{name}.invalid"}}],
        }
        (tmp_path / f"{name} config").write_text(yaml.safe_dump(content))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "home config"))
    return str(tmp_path / "prod config")


def reached_by(command):
    """The server and the impersonated user of a pasted gputop command."""
    _, name, *words = shlex.split(command)
    flags = gputop.get_command(None, name).make_context(name, words).params
    config = kubeconfig.load_config(flags["kubeconfig"], flags["context"], flags["impersonate"])
    return config.server, config.user.as_user


def action_on(options):
    return Cordon(build_monitor(options), CordonOptions(), ["a"])


def test_an_undo_line_reaches_the_same_cluster_as_the_same_user_from_another_folder(
    prod, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    undo = action_on(Options(kubeconfig="prod config", impersonate="ops")).command_for("uncordon", "a")
    monkeypatch.chdir("/")
    assert reached_by(undo) == ("https://prod.invalid", "ops")


@pytest.mark.parametrize("listed", ["{prod}", "{prod}:{home}"])
def test_a_kubeconfig_variable_that_was_set_for_one_command_is_kept(prod, monkeypatch, listed):
    with monkeypatch.context() as once:
        once.setenv("KUBECONFIG", listed.format(prod=prod, home=os.environ["KUBECONFIG"]))
        undo = action_on(Options()).command_for("uncordon", "a")
    assert reached_by(undo) == ("https://prod.invalid", "")


def test_the_commands_that_remove_leftover_taints_keep_the_flags(prod):
    taints = SteeringTaints(action_on(Options(kubeconfig=prod, impersonate="ops")))
    taints.left["a"] = [Taint("steer")]
    _, cleanup, by_hand = taints.state()
    assert reached_by(cleanup.split("`")[1]) == ("https://prod.invalid", "ops")
    flags = [f"--kubeconfig={prod}", "--context=default", "--as=ops"]
    assert shlex.split(by_hand) == ["kubectl", "taint", "node", "a", "steer-", *flags]


def test_in_a_pod_no_context_is_named(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("token")
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "pod.invalid")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    undo = action_on(Options(impersonate="ops")).command_for("uncordon", "a")
    assert (undo, reached_by(undo)) == ("gputop uncordon a --as=ops", ("https://pod.invalid:443", "ops"))


def test_an_action_on_a_file_names_the_file_and_no_cluster():
    command = action_on(Options(objects=OBJECTS)).command_for("cordon", "a")
    assert shlex.split(command) == ["gputop", "cordon", "a", f"--objects={OBJECTS}"]


def test_a_command_inside_another_gets_the_flags_too():
    assert ClusterRef(context="prod").command('kubectl patch x -p "$(kubectl get y)"') == (
        'kubectl --context prod patch x -p "$(kubectl --context prod get y)"'
    )


def test_helm_gets_its_own_spelling_of_the_flags():
    assert ClusterRef("file", "prod", as_user="ops").command("helm upgrade x") == (
        "helm --kubeconfig file --kube-context prod --kube-as-user ops upgrade x"
    )


@pytest.mark.parametrize("words", [["doctor"], ["advise"], ["advise", "-o", "yaml"], ["why", "zzzzzzzzzz"]])
def test_advice_keeps_the_flags_in_commands_sentences_and_errors(words):
    flags = ["--kubeconfig", "file", "--context", "prod", "--as", "ops"]
    done = run_here("gputop", *words, "--objects", OBJECTS, *flags)
    printed = done.stdout + done.stderr
    commands = re.findall(r"(?:\$ |`|#      )(?:gputop|kubectl|oc) (.*)", printed)
    assert commands, printed
    assert [each for each in commands if not each.startswith(" ".join(flags))] == []


def test_advice_on_a_live_cluster_names_it_even_when_no_flag_did(api_server, monkeypatch):
    api_server.add_node("a")
    monkeypatch.setenv("KUBECONFIG", str(api_server.kubeconfig))
    assert (
        f"$ kubectl --kubeconfig {api_server.kubeconfig} --context lab "
        in run_here("gputop", "doctor").stdout
    )
