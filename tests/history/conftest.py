import time

import pytest


@pytest.fixture
def zone(monkeypatch):
    """Returns a function that sets this machine's time zone for the test."""

    def set_zone(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield set_zone
    monkeypatch.undo()
    time.tzset()
