"""Run blocking calls from async code on threads that never hold up the program's exit."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
_Job = tuple[Future[Any], Callable[[], Any]]


class DaemonThreadPool(Executor):
    """An executor that reuses idle threads, and starts one only when all are busy.

    `ThreadPoolExecutor` joins its threads at exit, which would wait for as long as a slow server likes.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._thread_count = 0

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, partial(fn, *args, **kwargs)))
        if not self._idle.acquire(blocking=False):
            self._thread_count += 1
            threading.Thread(target=_work, args=(self._jobs, self._idle), daemon=True).start()
        return future

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = False) -> None:
        """Let each thread end when it is next idle. This never waits."""
        for _ in range(self._thread_count):
            self._jobs.put(None)
        self._jobs, self._idle, self._thread_count = queue.SimpleQueue(), threading.Semaphore(0), 0


_BACKGROUND = DaemonThreadPool()


async def in_background(function: Callable[..., T], *arguments: Any) -> T:
    """Like `asyncio.to_thread`, but a program that is told to stop does not wait for the call to end."""
    return await asyncio.wrap_future(_BACKGROUND.submit(function, *arguments))


def _work(jobs: queue.SimpleQueue[_Job | None], idle: threading.Semaphore) -> None:
    while job := jobs.get():
        _run(*job, idle)
        del job  # A result can be large, and must not live on while the thread waits.


def _run(future: Future[Any], call: Callable[[], Any], idle: threading.Semaphore) -> None:
    """The thread counts as idle before the caller wakes, so that the caller's next call reuses it."""
    if not future.set_running_or_notify_cancel():
        idle.release()
        return
    try:
        result = call()
    except Exception as error:
        idle.release()
        future.set_exception(error)
    else:
        idle.release()
        future.set_result(result)
