"""Gather the user's values from the release, the files and the flags, and check what Helm cannot."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gputop import __version__
from gputop.install.helm import Helm, Release
from gputop.install.values import (
    Values,
    chart_defaults,
    merged,
    own_values,
    section,
    without,
    without_idle_nulls,
)
from gputop.settings import settings_from
from gputop.util.errors import GputopError, InputError

_EXAMPLE_IMAGE = f"registry.example.com/gputop-exporter:{__version__}"
NO_IMAGE = f"""\
The first install needs --image. Build the image and push it to a registry that your nodes can reach:
  gputop bundle gputop-bundle
  docker build --tag {_EXAMPLE_IMAGE} gputop-bundle/image
  docker push {_EXAMPLE_IMAGE}
Then run this again with --image {_EXAMPLE_IMAGE}"""


@dataclass(frozen=True)
class ValueFlags:
    """The flags that give or remove values."""

    image: Values = field(default_factory=dict)
    files: Sequence[Values] = ()
    assignments: Sequence[str] = ()
    unset_keys: Sequence[str] = ()
    reset: bool = False


def gather_values(flags: ValueFlags, helm: Helm, previous: Release | None) -> Values:
    """Return the user's values. `previous` is the release whose values are kept, which `helm` is aimed at."""
    kept = own_values(previous.values) if previous and not flags.reset else {}
    if flags.unset_keys:
        kept = without(kept, helm.with_assignments({}, [f"{key}=null" for key in flags.unset_keys]))
    own = merged(kept, *map(own_values, flags.files))
    if flags.assignments:
        own = helm.with_assignments(own, flags.assignments)
    defaults = chart_defaults()
    own = without_idle_nulls({key: value for key, value in own.items() if value is not None}, defaults)
    for key, value in own.items():
        if isinstance(defaults.get(key), dict) and not isinstance(value, dict):
            raise InputError(f"The value `{key}` must be a mapping, as in the chart's values.yaml.")
    settings_from(section(own, "settings"), "The value `settings`")
    image = _image(section(merged(own, flags.image), "image"), flags, helm, previous)
    return own | {"image": image}


def _image(image: Values, flags: ValueFlags, helm: Helm, previous: Release | None) -> Values:
    """Complete the image's values from the release, whose chart may have had other defaults."""
    if previous is None and not image.get("repository"):
        raise GputopError(NO_IMAGE)
    running = section(helm.effective_values(), "image") if previous else {}
    before = {
        "repository": running.get("repository"),
        "tag": running.get("tag") or (previous and previous.app_version),
    }
    image = {key: value for key, value in before.items() if value} | image
    is_same_name = all(image.get(key) == value for key, value in before.items())
    if flags.image:
        digest = flags.image["image"].get("digest")
    elif is_same_name:
        digest = image.get("digest", running.get("digest"))
    else:
        # The earlier digest would pin the earlier image, whatever the new tag.
        digest = None if image.get("digest") == running.get("digest") else image.get("digest")
    return without(image, {"digest": None}) | ({"digest": digest} if digest else {})
