"""An install's plan as text: the preview, and the values file for GitOps."""

import json
import textwrap
from collections.abc import Iterator, Mapping

import yaml

from gputop import __version__
from gputop.install.plan import InstallPlan
from gputop.install.values import leaves, without
from gputop.render.blocks import Block, Paragraph
from gputop.util.text import name_list, printable

_MAX_VALUE_CHARS = 300


def show_plan(plan: InstallPlan, place: str) -> Iterator[Block]:
    """`place` names the cluster. Of the user's values, which may hold secrets, only the keys are shown."""
    verb = f"Upgrade {plan.previous.chart} to" if plan.previous else "Install"
    yield Paragraph(f"{verb} gputop {__version__} in {place}, as Helm release {plan.release}", "heading")
    yield Paragraph()
    yield Paragraph(f"Image: {plan.image}", "heading")
    for choice in plan.choices:
        yield Paragraph(f"{choice.topic}: {choice.answer}", "heading")
        yield Paragraph(choice.reason, indent=2)
        for key, value in leaves(choice.values):
            yield Paragraph(f"{key}: {textwrap.shorten(json.dumps(value), _MAX_VALUE_CHARS)}", indent=4)
    state = "which will be created" if plan.creates_namespace else "which exists"
    yield Paragraph(f"Namespace: {plan.namespace}, {state}", "heading")
    if plan.moves_from:
        yield Paragraph(
            f"The release in {plan.moves_from} is uninstalled first, and its values are kept.", indent=2
        )
    topics = {key: choice.topic for choice in plan.choices for key in choice.namespace_labels}
    for key, value in plan.missing_labels.items():
        purpose = f"the choice of {topics[key]}" if key in topics else "hostPID and a hostPath"
        yield Paragraph(f"It gets the label {key}={value}, for {purpose}.", indent=2)
    image_keys = {"image": dict.fromkeys(("repository", "tag", "digest"))}
    if own := [key for key, _ in leaves(without(plan.own, image_keys))]:
        yield Paragraph("Your values, which override those above:", "heading")
        yield Paragraph(name_list(own, 30), indent=2)
    yield Paragraph()


def values_file(plan: InstallPlan) -> str:
    """Return the values as YAML, with each choice and its reason in a comment."""
    notes = [
        f"Values for gputop's chart {__version__}, which `gputop bundle DIR` writes to DIR/chart.",
        f"Namespace: {plan.namespace}. It needs the labels {', '.join(_labels(plan.required_labels))}.",
        *(f"{choice.topic}: {choice.answer}. {choice.reason}" for choice in plan.choices),
    ]
    comments = [
        textwrap.fill(
            printable(note), 110, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False
        )
        for note in notes
    ]
    return "\n".join((*comments, yaml.safe_dump(plan.values).rstrip("\n")))


def _labels(labels: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in labels.items()]
