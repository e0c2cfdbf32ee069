"""Public names stay, and the manual's links, settings and command lines match the program."""

import re
import shlex

import click
import pytest

from gputop.cli.main import COMMANDS, gputop
from gputop.settings import leaf_keys, load_settings
from tests.lab.exporter import Exporter
from tools.generate.doc_pages import DOCS
from tools.generate.surface import offered, pinned

PAGES = [*sorted(DOCS.parent.glob("*.md")), *sorted(DOCS.glob("*.md"))]


def test_no_public_name_is_removed_and_each_new_one_is_pinned():
    now = offered()
    assert pinned() - now == set(), "programs that use these would break"
    assert now - pinned() == set(), "run `make generate`"


def test_the_routes_stay(tmp_path):
    with Exporter(tmp_path, "--demo") as exporter:
        routes = ("/", "/metrics", "/snapshot", "/healthz", "/readyz")
        assert [route for route in routes if not exporter.get(route).is_success] == []


def test_every_setting_is_documented():
    text = (DOCS / "settings.md").read_text()
    assert [name for keys in leaf_keys() if f"`{(name := '.'.join(keys))}`" not in text] == []


@pytest.mark.parametrize("page", ["settings.md", "feeds.md"])
def test_the_examples_of_settings_load(page, tmp_path):
    (example,) = re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    (tmp_path / "config.yaml").write_text(example)
    assert load_settings(str(tmp_path / "config.yaml")).contexts


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_commands_have_the_flags_shown(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings}
    for line in re.findall(r"^ *gputop ([^#|>\\\n]*)", text, re.MULTILINE):
        if line.partition(" ")[0] in COMMANDS or line.startswith("-"):
            words = shlex.split(line)
            command = gputop.get_command(click.Context(gputop), words[0]) or gputop
            known = {flag for option in command.params for flag in option.opts}
            assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line
