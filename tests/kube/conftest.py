import asyncio
from contextlib import suppress

import pytest

from gputop.kube.auth.kubeconfig import ClusterConfig, load_config
from gputop.kube.client import ApiClient
from gputop.kube.watch import Watch
from gputop.model.k8s.objects import Pod


@pytest.fixture
async def connect():
    """Make an ApiClient from a kubeconfig or a mock's URL; it is closed after the test."""
    opened = []

    def connect(where, *, impersonate=None, **options):
        config = ClusterConfig("lab", where) if "://" in where else load_config(where, None, impersonate)
        opened.append(ApiClient(config, **options))
        return opened[-1]

    yield connect
    for api in opened:
        await api.aclose()


@pytest.fixture
async def follow(connect):
    """Run a watch of pods, which records each `(old, new)` in `changes`."""
    tasks = []

    def follow(api, path="/api/v1/pods", **options):
        changes = []
        watch = Watch(api, path, Pod, on_change=lambda *change: changes.append(change), **options)
        watch.changes = changes
        watch.names = lambda: sorted(pod.name for pod in watch.items.values())
        watch.story = lambda: [(old and old.name, new and new.name) for old, new in changes]
        tasks.append(asyncio.create_task(watch.run()))
        return watch

    yield follow
    for task in tasks:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
