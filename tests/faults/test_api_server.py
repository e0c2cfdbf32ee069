"""Faults of a real API server, under both roles of the running exporter and the TUI."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from gputop.util.units import MIB
from tests.faults.rig import comes_up, goes_down, injected, logged, scraped
from tests.lab.exporter import Exporter, GpuNode
from tests.lab.gateway import Gateway
from tests.tui.driving import screen

EAGER = "from gputop.kube import watch\nwatch.LONGEST_PAUSE_SECONDS = 1\n"


def both_roles(stack, node, tmp_path, kubeconfig):
    flags, env = ("--kubeconfig", kubeconfig), injected(tmp_path, EAGER)
    with ThreadPoolExecutor() as pool:
        role = pool.submit(
            lambda: stack.enter_context(Exporter(tmp_path, "--role", "cluster", *flags, env=env))
        )
        roles = node.start(*flags, env=env), role.result()
    for exporter in roles:
        stack.enter_context(scraped(exporter))
    return roles


def desk_node(stack, api_server, tmp_path):
    node = stack.enter_context(GpuNode(tmp_path, "gpu-1", api_server))
    return node, node.run("vdi/desk", slices=[0], memory_mib=1000, sm=20)


def see_pods(roles, **mib):
    roles[0].expect("gputop_pod_gpu_memory_used_bytes", "pod", {pod: n * MIB for pod, n in mib.items()})
    roles[1].expect("gputop_node_slices_requested", "node", {"gpu-1": len(mib)})
    for exporter in roles:
        comes_up(exporter, "kubernetes")


def test_a_server_that_refuses_at_first_and_then_goes_away(stack, api_server, tmp_path):
    node, desk = desk_node(stack, api_server, tmp_path)
    roles = both_roles(stack, node, tmp_path, api_server.kubeconfig_for("exporter"))
    for exporter in roles:
        goes_down(exporter, "kubernetes", "is missing the RBAC permission to 'list'")
    roles[0].expect("gputop_gpu_memory_used_bytes", "gpu", {"0": 1000 * MIB})
    assert roles[1].values("gputop_cluster_target_met", "target") == {}
    api_server.grant("exporter", "list watch", "nodes pods")
    see_pods(roles, desk=1000)

    api_server.stop_apiserver()
    for exporter in roles:
        goes_down(exporter, "kubernetes", "Cannot reach the API server")
    desk.memory_mib = 1500
    node.apply()
    roles[0].expect("gputop_pod_gpu_memory_used_bytes", "pod", {"desk": 1500 * MIB})
    assert roles[1].values("gputop_cluster_target_met", "target") == {}
    api_server.start_apiserver()
    node.run("vdi/new", slices=[1], memory_mib=200)
    see_pods(roles, desk=1500, new=200)
    assert [logged(exporter, "kubernetes")[-1] for exporter in roles] == ["back", "back"]


async def test_a_server_that_throttles_and_a_token_that_rotates(stack, api_server, tmp_path, monkeypatch):
    monkeypatch.setattr("gputop.kube.watch.LONGEST_PAUSE_SECONDS", 1)
    monkeypatch.setenv("GPUTOP_INTERVAL", "0.3")
    node, _ = desk_node(stack, api_server, tmp_path)
    gateway = stack.enter_context(Gateway(api_server, tmp_path))
    roles = both_roles(stack, node, tmp_path, gateway.kubeconfig)
    see_pods(roles, desk=1000)

    async def all_say(cause):
        await user.sees("DISCONNECTED", cause)
        for exporter in roles:
            await asyncio.to_thread(goes_down, exporter, "kubernetes", cause)

    async with screen(kubeconfig=gateway.kubeconfig, exporter=(roles[0].url,)) as user:
        await user.sees("1/4", on="gpu-1")
        gateway.throttle()
        await all_say("HTTP 429")
        await asyncio.to_thread(node.run, "vdi/second", slices=[1], memory_mib=200)
        gateway.throttling = False
        await user.sees("2/4", without="DISCONNECTED")
        await asyncio.to_thread(see_pods, roles, desk=1000, second=200)

        gateway.accept("second-secret-token")
        await all_say("did not accept the credentials")
        await asyncio.to_thread(node.run, "vdi/third", slices=[2], memory_mib=300)
        gateway.issue()
        await user.sees("3/4", without="DISCONNECTED")
        await asyncio.to_thread(see_pods, roles, desk=1000, second=200, third=300)
    assert not [exporter.log for exporter in roles if "secret-token" in exporter.output()]
