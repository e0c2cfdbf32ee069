"""From the wheel to alerts and back, on a real kubelet. The commands are read from the manual."""

import json
import re

import pytest

from gputop import __version__
from gputop.model.k8s.scheduling import Taint
from gputop_exporter.restart import EXIT_CODE
from tests.advice.objects import policy
from tests.chart.helm import ROOT
from tests.e2e.lab.monitoring import Monitoring
from tests.lab.processes import wait_for

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(1800)]

IMAGE = f"registry.example.com/gputop-exporter:{__version__}"
DESKTOP = {"vdi/desk-0": 2 * 2**30}


def blocks(page, heading, language):
    """The code blocks of one section of the manual."""
    text = (ROOT / "docs" / page).read_text().partition(f"\n## {heading}")[2].partition("\n## ")[0]
    found = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert found, (page, heading)
    return found


def follow(shell, step, block=0):
    """Run the commands of a step of the tutorial, and show their output. The `package` fixture is Docker."""
    commands = re.findall(r"^\$ (?!docker)(.*)", blocks("tutorial.md", step, "console")[block], re.MULTILINE)
    transcript = "".join(f"$ {command}\n{shell.run(command)}" for command in commands)
    print(transcript)
    return transcript


def vram(shell, flags=""):
    (node,) = json.loads(shell.run(f"gputop status -o json {flags}"))["nodes"]
    pods = (pod for gpu in node["gpus"] for pod in gpu["pods"])
    return {f"{pod['namespace']}/{pod['name']}": pod["memory_used_bytes"] for pod in pods}


def node_exporter(lab):
    (pod,) = wait_for(lambda: lab.cluster.pods("gputop.io/exporter=node"))
    return pod


def leftovers(shell):
    kinds = "namespaces,nodes,pods,leases,clusterroles,clusterrolebindings,roles,rolebindings"
    return re.findall(
        r".*gputop(?:\.io|-[a-z]+$|$).*", shell.run(f"kubectl get {kinds} -A -o yaml"), re.MULTILINE
    )


@pytest.fixture(autouse=True)
def _node_with_the_image_and_a_desktop(package, lab):
    lab.node.load_image(package.image, IMAGE)
    lab.run_pod(
        "desk-0", "vdi", container={"resources": {"limits": {"nvidia.com/gpu": "1", "memory": "64Mi"}}}
    )
    lab.use_vram({"vdi/desk-0": 2048})


def test_the_tutorial_the_roles_for_users_and_the_uninstall_steps(package, builder, lab, shell, tmp_path):
    print(f"\nThe image adds {package.image.added_bytes / 1e6:.0f} MB to its base.")
    assert package.image.added_bytes <= 100e6
    lab.add_runtime_class()
    lab.node.load_image(builder.busybox, "docker.io/library/busybox:1")
    follow(shell, "2.")
    assert "\n0 errors" in follow(shell, "3.")
    assert vram(shell) == DESKTOP
    assert re.search(r"vdi/desk-0 .* 2.0 GiB", follow(shell, "4."))

    follow(shell, "5.")
    routing = tmp_path / "gputop-bundle/alerts/alertmanager.yml"
    with Monitoring(tmp_path, lab.cluster, routing, keep_waits=True) as monitoring:
        up = {"real-1": 1, "cluster": 1}
        wait_for(lambda: monitoring.prometheus.values('up{job=~"gputop-.*"}', "instance") == up)
        (tmp_path / "oom.yaml").write_text(*blocks("tutorial.md", "6.", "yaml"))
        follow(shell, "6.")
        alert, *_ = wait_for(lambda: monitoring.delivered("GputopPodOomKilled"), timeout=600)
        print(json.dumps(alert, indent=2))
        assert (alert["receiver"], alert["labels"]["pod"]) == ("gputop-ticket", "oom-demo")
        assert alert["annotations"]["command"] in follow(shell, "6.", block=1)
        assert monitoring.prometheus.query('ALERTS{alertname="GputopOomTargetMissed", alertstate="firing"}')

    (tmp_path / "people.yaml").write_text(*blocks("install.md", "Roles for users", "yaml"))
    shell.run("gputop install -f people.yaml --yes")
    viewer, operator = (
        f"--kubeconfig {lab.cluster.kubeconfig_for('someone', [group])}"
        for group in ("gpu-users", "gpu-oncall")
    )
    assert vram(shell, viewer) == DESKTOP
    assert shell.run(f"gputop cordon real-1 --yes {viewer}", check=False).returncode == 1
    shell.run(f"gputop cordon real-1 --yes {operator}")

    # What a killed rebalance and the manual's own advice leave behind.
    shell.run(f"kubectl taint node real-1 {Taint.steering('killed', 9_999_999_999)}")
    shell.run("kubectl label node real-1 gputop.io/gpu-node=true")
    assert leftovers(shell)
    shell.run(*blocks("install.md", "Uninstall", "sh"))
    assert leftovers(shell) == []


def test_in_cdi_mode_it_waits_for_the_toolkit_and_replaces_a_container_that_got_no_driver(lab, shell):
    lab.cluster.add_crd("nvidia.com", "ClusterPolicy", "clusterpolicies", "Cluster")
    with_nri = policy()
    with_nri["spec"]["cdi"] = {"nriPluginEnabled": True}
    lab.cluster.apply(with_nri)
    shell.run(f"gputop install -n gpu-operator --image {IMAGE} --yes --no-wait")

    def state(kind="containerStatuses"):
        return next(iter(node_exporter(lab)["status"].get(kind, ())), {"state": {}})

    wait_for(lambda: "running" in state("initContainerStatuses")["state"])
    logs = "kubectl -n gpu-operator logs daemonset/gputop-node"
    wait_for(
        lambda: "Waiting for NVIDIA's container toolkit" in shell.run(f"{logs} -c gputop-wait-for-toolkit")
    )
    assert state()["state"] == {"waiting": {"reason": "PodInitializing"}}

    # The toolkit says that it is ready before its NRI plugin is.
    lab.node.set_toolkit_ready(True)
    wait_for(lambda: state().get("ready"))
    wait_for(lambda: "libnvidia-ml.so.1 cannot be loaded" in shell.run(logs))
    lab.node.set_nri_plugin(True)
    wait_for(lambda: state()["restartCount"] and state()["ready"], timeout=300)
    assert state()["lastState"]["terminated"]["exitCode"] == EXIT_CODE
    wait_for(lambda: vram(shell) == DESKTOP)


def test_an_install_whose_exporter_gets_no_driver_fails_and_doctors_fix_mends_it(lab, shell):
    done = shell.run(f"gputop install --image {IMAGE} --yes", check=False)
    assert done.returncode == 1
    fix = re.search(r"cannot read the driver.*\n +\$ (.*)", done.stdout)[1]
    lab.add_runtime_class()
    shell.run(f"{fix} --yes")
    assert vram(shell) == DESKTOP


def test_with_helm_alone_it_runs_on_a_node_without_labels(lab, shell):
    lab.add_runtime_class()
    shell.run("gputop bundle gputop-bundle")
    shell.run(*blocks("install.md", "With Helm alone", "sh"))
    wait_for(lambda: vram(shell) == DESKTOP)
