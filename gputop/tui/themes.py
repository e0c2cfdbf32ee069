"""The dark and the light theme."""

from textual.theme import Theme

EXTRA_COLOURS = {"quiet": "#808896", "track": "#6b7280", "rose": "#d6729b"}
"""Defaults for Textual's built-in themes, which do not define these variables."""

THEMES = {
    "dark": Theme(
        name="gputop-dark",
        primary="#6cb0f5",
        secondary="#b69cf6",
        accent="#56c8c8",
        success="#7bc98a",
        warning="#e6b85c",
        error="#f47c7c",
        foreground="#d8dee9",
        background="#14171c",
        surface="#1d2128",
        panel="#2c3340",
        variables={"quiet": "#8b94a3", "track": "#4b5361", "rose": "#e896ba"},
    ),
    "light": Theme(
        name="gputop-light",
        dark=False,
        primary="#1663b8",
        secondary="#7448c9",
        accent="#0b7a7f",
        success="#23803a",
        warning="#976200",
        error="#c52b2b",
        foreground="#1f242b",
        background="#fcfcfa",
        surface="#eef0f2",
        panel="#d9e2ee",
        variables={"quiet": "#606977", "track": "#a9b0ba", "rose": "#b23c74"},
    ),
}
