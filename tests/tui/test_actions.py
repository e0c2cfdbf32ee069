"""Each action's key, through its preview to Cancel and to the confirmation."""

import asyncio

import pytest

from gputop.tui.actions.dialog import ActionDialog
from tests.actions.rig import add_budget, add_nodes, cordoned, fill, our_taints, ready_on, uids
from tests.lab.processes import eventually
from tests.lab.tools import repeats
from tests.tui.driving import screen, send_keys


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setenv("GPUTOP_INTERVAL", "1")


async def preview(driver, *keys):
    await driver.press(*keys)
    await eventually(lambda: getattr(driver.app.screen, "preview", None))
    await driver.pilot.pause()
    return driver.app.screen


def state(driver):
    fleet = driver.app.monitor.fleet()
    return {view.name: (view.schedulable, {pod.uid for pod in view.pods}) for view in fleet.nodes}


def changed(before, after):
    return sorted(name for name in before if before[name] != after[name])


@pytest.mark.parametrize("size", repeats([(80, 24), (200, 50)]))
@pytest.mark.parametrize(
    ("keys", "title", "nodes"),
    [
        (["c"], "Cordon desk-01", ["desk-01"]),
        (["down", "u"], "Uncordon desk-02", ["desk-02"]),
        (["/", *"infer-02", "enter", "r"], "Drain infer-02", ["infer-01", "infer-02"]),
        (["b"], "Rebalance", ["infer-01", "infer-02"]),
        (["2", "/", *"notebook-idle", "enter", "e"], "Evict lab/notebook-idle", ["lab-01"]),
    ],
)
async def test_enter_cancels_and_only_the_other_button_writes(keys, title, nodes, size):
    async with screen(size, demo=True) as driver:
        before = state(driver)
        dialog = await preview(driver, *keys)
        await driver.sees(title, "DEMO cluster", "$ gputop")
        assert dialog.focused.id == "cancel"
        await driver.press("enter")
        assert not isinstance(driver.app.screen, ActionDialog)
        assert not [event for event in driver.app.monitor.fleet().events if event.kind == "action"]
        dialog = await preview(driver, keys[-1])
        await driver.confirm()
        assert (await eventually(lambda: dialog.result)).code == 0
        await eventually(lambda: changed(before, state(driver)) == nodes)


async def test_keys_typed_before_the_preview_was_seen_do_not_confirm_it(monkeypatch):
    monkeypatch.setattr("gputop.tui.actions.buttons.READING_SECONDS", 3600)
    async with screen((80, 24), demo=True) as driver:
        send_keys(driver.app, "c", "tab", "enter")
        await driver.sees("1 node to cordon")
        await driver.pilot.click("#confirm")
        await driver.sees("[ Cancel ]", "1 node to cordon", without="[ Cordon ]")
        assert state(driver)["desk-01"][0]


async def test_a_slow_plan_says_how_far_it_has_come(monkeypatch):
    async def plan(action):
        action.planning_stage = "simulated 3 of 9 evictions"
        await asyncio.Event().wait()

    monkeypatch.setattr("gputop.actions.drain.Drain.plan", plan)
    async with screen(demo=True) as driver:
        await driver.press("r")
        await eventually(lambda: isinstance(driver.app.screen, ActionDialog))
        await driver.sees("Planning…", "simulated 3 of 9 evictions")


async def test_a_toggle_plans_again_and_shows_in_the_command():
    async with screen(demo=True) as driver:
        dialog = await preview(driver, "/", *"lab-01", "enter", "r")
        await driver.sees("Refused: lab/notebook-busy", "$ gputop drain lab-01 --ignore-daemonsets --demo")
        assert dialog.query_one("#confirm").disabled
        await driver.press("3")
        await driver.sees(
            "[x] 3 force", "lost for good", "--ignore-daemonsets --force --demo", without="Refused"
        )
        await driver.sees("[ Drain ]")


async def test_a_field_that_cannot_be_read_says_so_and_cannot_be_confirmed():
    async with screen(demo=True) as driver:
        dialog = await preview(driver, "b")
        dialog.query_one("#max_pressure").focus()
        await driver.press(*"70")
        await driver.sees("--max-pressure: '70' is not a ratio")
        assert dialog.query_one("#confirm").disabled
        await driver.press("%")
        await driver.sees("--max-pressure=0.7")


async def test_marked_rows_are_cordoned_with_a_reason_that_stays_text():
    async with screen(demo=True) as driver:
        dialog = await preview(driver, "space", "home", "down", "down", "space", "c")
        dialog.query_one("#reason").focus()
        await driver.press(*"[/b] fan", "enter")
        await driver.sees("gputop cordon desk-01 desk-03 '--reason=[/b] fan'")
        await driver.confirm()
        await eventually(lambda: not state(driver)["desk-01"][0] and not state(driver)["desk-03"][0])
        await eventually(lambda: driver.app.screen is not dialog)
        await preview(driver, "u")
        await driver.sees("was cordoned by", "[/b] fan")


async def test_marked_rows_narrow_a_rebalance():
    async with screen(demo=True) as driver:
        await preview(driver, "space", "b")
        await driver.sees("--sources=desk-01", without="serving/chat")


async def test_enforce_is_in_the_palette():
    async with screen(demo=True) as driver:
        await driver.press(":", *"Enforce")
        await driver.sees("VRAM budget")
        await preview(driver, "enter")
        await driver.sees("$ gputop enforce --demo")


@pytest.mark.parametrize(
    ("flags", "key", "says"), [({"readonly": True}, "r", "read-only"), ({}, "e", "Select a pod")]
)
async def test_a_key_that_cannot_act_says_why(flags, key, says):
    async with screen(demo=True, **flags) as driver:
        await driver.press(key)
        await eventually(lambda: any(says in note.message for note in driver.app._notifications))
        assert not isinstance(driver.app.screen, ActionDialog)


async def test_a_real_drain_is_cancelled_stopped_and_finished_from_the_keys(cluster):
    add_nodes(cluster, "a", "b")
    fill(cluster, {"a": [1, 1]})
    add_budget(cluster, "guard", {"app": "a-1"}, allowed=0, minAvailable=1)
    async with screen(kubeconfig=str(cluster.kubeconfig)) as driver:
        await driver.sees("Ready", on=" a ")
        await preview(driver, "r")
        await driver.sees("In context lab: Drain a", "guard,")
        await driver.press("escape")
        assert not cordoned(cluster, "a")
        dialog = await preview(driver, "r")
        await driver.confirm()
        await driver.sees("evicted", on="default/a-0")
        await driver.sees("retrying every")
        await driver.press("enter", "escape")
        assert dialog.result is None
        await driver.press("ctrl+c")
        await driver.sees("Cancelled.", "Not removed: default/a-1", "Still cordoned: a")
        await driver.press("escape")
        cluster.request("DELETE", "/apis/policy/v1/namespaces/default/poddisruptionbudgets/guard")
        await preview(driver, "r")
        await driver.confirm()
        await driver.sees("drained", on="node/a")
    assert ready_on(cluster, "a") == []


async def test_quitting_in_the_middle_of_a_move_takes_the_taints_off(cluster):
    add_nodes(cluster, "a", "b")
    fill(cluster, {"a": [1] * 7}, kind="statefulset", together=True, hold=True)
    async with screen(kubeconfig=str(cluster.kubeconfig)) as driver:
        await driver.press("b")
        await driver.sees("plan on slice counts", "--by slices")
        await preview(driver, "2")
        await driver.confirm()
        await eventually(lambda: len(uids(cluster)) == 6)
        assert our_taints(cluster)
        await driver.pilot.press("ctrl+q")
    assert our_taints(cluster) == []


async def test_the_commands_in_dialogs_keep_the_kubeconfig_and_the_user(api_server):
    api_server.add_node("a")
    api_server.grant("ops", "get list watch patch", "nodes pods")
    flags = [f"--kubeconfig={api_server.kubeconfig}", "--context=lab", "--as=ops"]
    async with screen((240, 60), kubeconfig=str(api_server.kubeconfig), impersonate="ops") as driver:
        await driver.sees("Ready", on=" a ")
        await preview(driver, "c")
        await driver.sees("gputop cordon a", *flags)
        await driver.press("escape", "D")
        await driver.sees(f"$ kubectl --kubeconfig {api_server.kubeconfig} --context lab --as ops ")
