"""Function calls as jobs."""

from __future__ import annotations

import atexit
import concurrent.futures
import functools
import itertools
import os
import sys
import threading
import time
import weakref
from typing import Any, Callable, TypeVar

from ._binary import Binary, flags, refuse
from ._dispatcher import Dispatcher
from ._futures import Future
from ._inside import job_id, warn
from ._pickling import import_path, pack

T = TypeVar("T")

_dispatchers: weakref.WeakSet[Dispatcher] = weakref.WeakSet()  # each is kept by its thread


class Executor(concurrent.futures.Executor):
    """Runs each call in a fresh process, as a job with GPUs of its own.

    The keywords are gpurun's long flags, and apply to each call. Calls get the
    directory and the environment of this moment. They end with this process.
    With snapshot=True, all calls run the code as it is when the first is submitted.
    """

    def __init__(self, num: int | str | None = None, *, max_parallel: int | None = None,
                 name: str | None = None, **options: object) -> None:
        refuse(options.keys() & {"cx", "dry_run", "each", "json", "nodes", "shell", "sweep"},
               "Executor")
        if max_parallel is None and str(num) == "0" and not options.get("slurm"):
            max_parallel = len(os.sched_getaffinity(0))  # as for one sweep
        if max_parallel is not None and max_parallel < 1:
            raise ValueError("max_parallel must be 1 or more")
        if os.environ.get("GPURUN_NUM", "0") != "0" and str(num) != "0":
            warn(f"calls wait for GPUs of their own, and cannot use those of job {job_id()}; "
                 "a program that only hands out work needs none, so run it with -n 0")
        self._start = functools.partial(
            Dispatcher, Binary(), os.getcwd(),
            flags({"num": num, "max_parallel": max_parallel, **options}), max_parallel)
        self._name, self._numbers, self._pid = name, itertools.count(1), os.getpid()
        self._lock = threading.RLock()
        self._dispatcher: Dispatcher | None = None
        self._shut = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Queue fn(*args, **kwargs). Raises at once if that cannot be pickled."""
        if os.getpid() != self._pid:
            raise RuntimeError("an Executor does not survive a fork; make one in this process")
        submitted = time.time()
        packed = pack((fn, args, kwargs))
        with self._lock:
            if self._shut:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if self._dispatcher is None:
                self._dispatcher = self._start()
                _dispatchers.add(self._dispatcher)
                weakref.finalize(self, self._dispatcher.close, False).atexit = False
            spool, number = self._dispatcher.spool, next(self._numbers)
            spool.put(number, packed)
            spool.offer_libraries(_name_of(fn), import_path())
            future: Future[T] = Future(spool, number, self._name or _name_of(fn), submitted,
                                       self._dispatcher.hurry)
            self._dispatcher.add(future)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """As for any Executor. Ctrl-C during the wait stops the running calls too."""
        self._finish(wait, cancel_futures, stop_running=False)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        interrupted = kind is not None and issubclass(kind, KeyboardInterrupt)
        self._finish(True, interrupted, stop_running=interrupted)

    def _finish(self, wait: bool, cancel_waiting: bool, stop_running: bool) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            self._shut = True
        if self._dispatcher is not None:
            _close([self._dispatcher], wait, cancel_waiting, stop_running)


def _close(dispatchers: list[Dispatcher], wait: bool, cancel_waiting: bool,
           stop_running: bool) -> None:
    try:
        for dispatcher in dispatchers:
            dispatcher.close(cancel_waiting, stop_running)
        for dispatcher in dispatchers if wait else ():
            dispatcher.join()
    except KeyboardInterrupt:
        if not stop_running:  # a second Ctrl-C only ends the wait for them to stop
            _close(dispatchers, wait, True, True)
        raise


def _name_of(fn: object) -> str:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return str(getattr(fn, "__name__", type(fn).__name__))


@atexit.register
def _finish_at_exit() -> None:
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    _close(list(_dispatchers), True, interrupted, stop_running=interrupted)


os.register_at_fork(after_in_child=_dispatchers.clear)
