"""The pools view, and its key."""

from tests.lab.processes import eventually
from tests.tui.driving import screen


async def test_the_key_changes_a_pools_replicas_and_the_view_shows_the_drift(monkeypatch):
    monkeypatch.setenv("GPUTOP_INTERVAL", "0.5")
    async with screen((80, 24), demo=True) as driver:
        await driver.press("9", "/", *"stream", "enter")
        await driver.sees("time-slicing × 8", "6/16", on="stream ")
        await driver.press("C")
        await driver.sees("now: time-slicing × 8")
        await driver.press(*"10", "enter")
        await driver.sees("5 sessions survive", "$ gputop apply --pool stream --replicas 10 --demo")
        await driver.confirm()
        await driver.sees("Finished 2 of 2 nodes.")
        await driver.press("escape")
        await driver.sees("time-slicing × 10", "6/20", "✓ none", on="stream ")

        label = {"metadata": {"labels": {"nvidia.com/device-plugin.config": "time-slicing-8"}}}
        await driver.app.monitor.api.send("PATCH", "/api/v1/nodes/stream-01", label)
        await driver.sees("! 1 node", "wants time-slicing × 10")
        await driver.press("enter")
        await eventually(lambda: driver.app.page.id == "nodes")
        await driver.sees("stream-01", "stream-02", without="desk-01")


async def test_roll_opens_on_its_command():
    async with screen((100, 30), demo=True) as driver:
        await driver.press("9", "/", *"stream", "enter", ":", *"Roll", "enter")
        await driver.sees("Roll stream-01, stream-02", "Give the command")
        await driver.press(*"true")
        await driver.sees("2 nodes to roll", "--run=true")
