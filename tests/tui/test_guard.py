"""The guard view, and its key."""

from tests.tui.driving import screen


async def test_the_view_shows_the_demos_guard_and_pauses_it():
    async with screen((80, 24), demo=True) as driver:
        await driver.press("0")
        await driver.sees("1 nodes", "0 guard")
        await driver.sees("would cordon", "GPU 1 is lost", on="node/job-01")
        await driver.press("Z")
        await driver.sees("Take its taints off")
        await driver.press("enter")
        await driver.sees("The guard is paused (by demo")
        await driver.press("Z")
        await driver.sees("Let it act again")
        await driver.press("escape", "/", *"job-01", "enter", "enter")
        assert driver.app.page.cursor_node() == "job-01"
