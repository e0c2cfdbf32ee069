"""The form in which an action's options are edited."""

from collections.abc import Collection
from typing import Any, Literal, get_args, get_origin

import msgspec
from textual.app import ComposeResult
from textual.containers import Horizontal, VerticalGroup
from textual.content import Content
from textual.widgets import Checkbox, Input, Label

from gputop.actions.option_flags import OPTION_PARSERS, flag_name, flag_text
from gputop.util.errors import InputError

PER_ROW = 3


class _Toggle(Checkbox):
    """A checkbox that reads `[x]` or `[ ]`.

    Textual's checkbox always shows an X, so only its colour would tell whether `force` is on.
    """

    def render(self) -> Content:
        return Content.assemble("[", ("x" if self.value else " ", "bold $success"), "] ", self.label)


class OptionsForm(VerticalGroup):
    """An action's options as checkboxes and text fields, built from the same struct as its CLI flags."""

    DEFAULT_CSS = """
    OptionsForm > Horizontal { height: 1; }
    OptionsForm > .rare { display: none; }
    OptionsForm Checkbox { margin-right: 2; background: transparent; }
    OptionsForm Checkbox:focus { text-style: reverse; }
    OptionsForm Label { color: $quiet; padding-right: 1; }
    OptionsForm Input { width: 1fr; margin-right: 1; background: $panel; }
    """

    def __init__(
        self, options: msgspec.Struct, rare: Collection[str] = (), only: Collection[str] | None = None
    ) -> None:
        """The options in `rare` are hidden at first, unless they are set. `only` leaves out all others."""
        super().__init__()
        self.toggles: list[Checkbox] = []
        """The checkboxes, in the order of their number keys."""
        self._initial_options = options
        self._choices: dict[str, tuple[Any, ...]] = {}
        self._inputs: list[Input] = []
        fields = [field for field in msgspec.structs.fields(options) if only is None or field.name in only]
        self._defaults = {field.name: field.default for field in fields}
        self._hidden: set[str | None] = set()
        for field in sorted(fields, key=lambda field: field.name in rare):
            value, label = getattr(options, field.name), flag_name(field.name).removeprefix("--")
            if field.name in OPTION_PARSERS:
                default_text = "" if field.default is None else flag_text(field.name, field.default)
                text = "" if value == field.default else flag_text(field.name, value)
                self._inputs.append(Input(text, placeholder=default_text, id=field.name, compact=True))
            elif field.type is bool or get_origin(field.type) is Literal:
                off, on = self._choices[field.name] = get_args(field.type) or (False, True)
                if on is not True:
                    label += f"={on}"
                key = (f"{len(self.toggles) + 1} ", "bold $primary")
                self.toggles.append(
                    _Toggle(Content.assemble(key, label), value != off, id=field.name, compact=True)
                )
            else:
                continue
            if field.name in rare and value == field.default:
                self._hidden.add(field.name)

    @property
    def has_hidden(self) -> bool:
        return bool(self._hidden)

    def compose(self) -> ComposeResult:
        for is_hidden in (False, True):
            for widgets in (self.toggles, self._inputs):
                group = [widget for widget in widgets if (widget.id in self._hidden) == is_hidden]
                for start in range(0, len(group), PER_ROW):
                    with Horizontal(classes="rare" if is_hidden else ""):
                        for widget in group[start : start + PER_ROW]:
                            if isinstance(widget, Input):
                                yield Label(flag_name(str(widget.id)).removeprefix("--"))
                            yield widget

    def show_rare(self) -> None:
        """Show the hidden options. They are never hidden again, since one may have been set."""
        self._hidden.clear()
        self.query(".rare").remove_class("rare")

    def flip(self, index: int) -> None:
        """Toggle the checkbox at `index`, if there is one and it is shown."""
        if index < len(self.toggles) and self.toggles[index].id not in self._hidden:
            self.toggles[index].toggle()

    def read(self) -> msgspec.Struct:
        """Return the options as entered. An empty field has its default; an invalid one raises InputError."""
        values = {str(box.id): self._choices[str(box.id)][box.value] for box in self.toggles}
        for field in self._inputs:
            name = str(field.id)
            try:
                values[name] = (
                    OPTION_PARSERS[name](field.value) if field.value.strip() else self._defaults[name]
                )
            except InputError as error:
                raise InputError(f"{flag_name(name)}: {error}") from None
        return msgspec.structs.replace(self._initial_options, **values)
