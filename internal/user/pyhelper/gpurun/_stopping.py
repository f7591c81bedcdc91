"""Learning that the job is asked to stop."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import os
import signal
import sys
import threading
import time
from types import FrameType

from ._inside import managed, warn

TYPE_CHECKING = False  # typing takes milliseconds to import, and every call would wait
if TYPE_CHECKING:
    from typing import Any

STOPPED = 128 + signal.SIGTERM


class _Stop:
    """What this process knows about being asked to stop."""

    def __init__(self) -> None:
        self.asked = False  # by a signal
        self.heeded_by = 0  # the process that should_stop() has told so
        self.filed = False  # by the stop file
        self.polled = float("-inf")
        self.marked = False
        self.handling = False
        self.previous: Any = None
        self.pipe: tuple[int, int] | None = None
        self.fork_hooked = False
        self.forking = threading.local()
        self.lock = threading.RLock()

    def install(self) -> None:
        with self.lock:
            if not self.fork_hooked:
                self.fork_hooked = True
                os.register_at_fork(before=self.before_fork,
                                    after_in_parent=self.after_fork,
                                    after_in_child=self.in_child)
            if threading.current_thread() is threading.main_thread():
                self.handle_sigterm()
            elif not self.handling and self.pipe is None:
                self.trap_sigterm()
            if not self.marked:
                self.marked = True
                _mark_resumable()

    def handle_sigterm(self) -> None:
        if self.handling:
            return
        self.asked = self.trapped() or self.asked
        self.untrap()
        self.previous = signal.getsignal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, self.on_sigterm)
        self.handling = True

    def on_sigterm(self, number: int, frame: FrameType | None) -> None:
        self.asked = True
        if callable(self.previous):
            self.previous(number, frame)

    def trap_sigterm(self) -> None:
        # Only the main thread may call signal.signal, and it may never call
        # us. Any thread may have faulthandler catch a signal; that it wrote
        # a traceback to our pipe tells us that the signal came.
        self.pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        faulthandler.register(
            signal.SIGTERM, self.pipe[1], all_threads=False,
            chain=callable(signal.getsignal(signal.SIGTERM)))

    def trapped(self) -> bool:
        with contextlib.suppress(BlockingIOError):
            return self.pipe is not None and bool(os.read(self.pipe[0], 1))
        return False

    def untrap(self) -> None:
        if self.pipe is not None:
            faulthandler.unregister(signal.SIGTERM)
            for fd in self.pipe:
                os.close(fd)
            self.pipe = None

    def before_fork(self) -> None:
        # Held back, or a child that is terminated at once would miss it.
        self.forking.mask = signal.pthread_sigmask(
            signal.SIG_BLOCK, [signal.SIGTERM])

    def after_fork(self) -> None:
        if signal.SIGTERM not in getattr(self.forking, "mask", ()):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def in_child(self) -> None:
        # A forked worker never asks should_stop(), so it must die as usual.
        self.lock = threading.RLock()
        self.untrap()
        if signal.getsignal(signal.SIGTERM) == self.on_sigterm:
            signal.signal(signal.SIGTERM, self.previous or signal.SIG_DFL)
            self.handling = False
        self.after_fork()


_stop = _Stop()


def _mark_resumable() -> None:
    stop_file = os.environ.get("GPURUN_STOP_FILE")
    if stop_file:
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(stop_file), 0o700, exist_ok=True)
            os.close(os.open(stop_file + ".resumable",
                             os.O_WRONLY | os.O_CREAT, 0o600))


def install() -> None:
    """Catch SIGTERM, and tell gpurun that the job can stop and resume.

    should_stop() does this too. Call it yourself to be covered during a long
    start-up. A SIGTERM handler that was there before is still called.
    """
    _stop.install()


def should_stop(poll_interval: float = 1.0) -> bool:
    """Whether to save a checkpoint and exit. Cheap enough for every step.

    True from the first SIGTERM, or once the job's stop file exists, which is
    looked for every poll_interval seconds. Ranks can learn of it a step
    apart, so have them agree on the answer before they act on it.
    """
    if not _stop.handling:
        with _stop.lock:
            _stop.install()
            if _stop.trapped():
                _stop.asked = True
    now = time.monotonic()
    if not _stop.filed and now - _stop.polled >= poll_interval:
        _stop.polled = now
        if os.path.exists(os.environ.get("GPURUN_STOP_FILE", "")):
            _stop.filed = True
    if _stop.asked:
        _stop.heeded_by = os.getpid()
    return _stop.asked or _stop.filed


def stopped_from_outside() -> bool:
    """Whether should_stop() has told this process of a SIGTERM that gpurun knows nothing of."""
    return (_stop.heeded_by == os.getpid() and managed()
            and not os.path.exists(os.environ.get("GPURUN_STOP_FILE", "")))


@atexit.register
def _exit_as_stopped() -> None:
    """Code 0 would pass off half of the work as a success."""
    if not stopped_from_outside() or hasattr(sys, "last_value"):
        return
    warn(f"stopped by a SIGTERM from outside gpurun, so the exit code is {STOPPED}")
    import ctypes
    libc = ctypes.CDLL(None)
    # The C library calls these last first, when Python has closed its files and all is saved.
    libc.__cxa_atexit(libc._exit, ctypes.c_void_p(STOPPED), None)
    libc.__cxa_atexit(libc.fflush, None, None)


def forget_stop_file() -> None:
    """For a process that goes on to another job, whose stop file it was not."""
    _stop.filed, _stop.polled = False, float("-inf")
