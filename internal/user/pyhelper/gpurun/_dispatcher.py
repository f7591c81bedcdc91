"""The thread that turns an Executor's calls into sweeps, and follows them to their end.

Calls that come together share a sweep, so the queue holds one entry and one
waiting process for all of them. The spool's files say when to look; only the
history says how a call has ended.
"""

from __future__ import annotations

import contextlib
import math
import os
import signal
import threading
import time
from typing import Any

from ._binary import Binary, Error
from ._futures import Future
from ._inside import warn
from ._lifeline import guard
from ._spool import Spool
from ._sweep import Sweep

_MOST_WAITING_SWEEPS = 4  # later calls gather here, and so share the next one
_MOST_RUNS = 10_000  # their numbers must fit in one argument
_LULL, _LONGEST_GATHERING = 0.1, 2.0  # seconds

# It hears "+ID" and "-ID" as sweeps come and go, and removes the rest when we are gone.
_GUARD = """live=' '
while read -r line; do
    id=${line#?}
    case $line in
    +*) live="$live$id " ;;
    -*) live="${live%% $id *} ${live#* $id }" ;;
    esac
done
rm -rf "$2/waiting"
# The stop of an enclosing job may hit a cancel too.
for id in $live; do until "$1" --cancel "$id" || [ $? -lt 128 ]; do :; done & done
wait
for id in $live; do "$1" --wait "$id"; done
[ -z "$3" ] || "$1" --_release-snapshot "$3"
rm -rf "$2"
"""


class Dispatcher:
    def __init__(self, binary: Binary, cwd: str, flags: list[str],
                 most_at_once: int | None) -> None:
        self._binary, self._cwd, self._flags, self._most_at_once = binary, cwd, flags, most_at_once
        self._hold = binary.take_snapshot(flags, cwd)
        self.spool = Spool()
        self._guard = guard(_GUARD, binary.path, self.spool.path, self._hold, env=binary.env)
        self._changed = threading.Condition()
        self._held: list[Future[Any]] = []  # not yet in the queue
        self._unfinished: set[Future[Any]] = set()
        self._first_held = self._last_held = 0.0
        self._closing = self._aborting = self._poked = self._hurried = False
        self._broken: BaseException | None = None
        self._sweeps: list[Sweep] = []
        self._ended: set[int] = set()
        self._last_event = self._next_look = time.monotonic()
        self._last_look, self._look_took, self._failed_looks = time.time(), 0.0, 0
        self._gone = threading.Event()  # an interrupted Thread.join() cannot be repeated
        self._thread = threading.Thread(target=self._serve, name="gpurun-executor", daemon=True)
        self._thread.start()

    def add(self, call: Future[Any]) -> None:
        with self._changed:
            if self._broken is not None:
                raise Error(f"this Executor has failed: {self._broken!r}")
            self._last_held = time.monotonic()
            if not self._held:
                self._first_held, self._hurried = self._last_held, False
                self._poke()
            self._held.append(call)
            self._unfinished.add(call)
        call.add_done_callback(lambda _: self._forget(call))

    def hurry(self) -> None:
        """A caller that waits for a result has no more calls to add for now."""
        with self._changed:
            self._hurried = True
            self._poke()

    def _wake(self) -> None:
        with self._changed:
            self._poke()

    def _forget(self, call: Future[Any]) -> None:
        with self._changed:
            self._unfinished.discard(call)
            self._poke()

    def _poke(self) -> None:
        self._poked = True
        self._changed.notify()

    def close(self, cancel_waiting: bool, stop_running: bool = False) -> None:
        with self._changed:
            self._closing = True
            self._aborting |= stop_running
            calls = list(self._unfinished) if cancel_waiting else []
        for call in calls:
            call.cancel()
        self._wake()

    def join(self) -> None:
        if threading.current_thread() is not self._thread:  # a callback may shut down
            self._gone.wait()

    def _serve(self) -> None:
        # A Ctrl-C that this thread took would not wake the main one, which alone acts on it.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            while self._pause():
                self._follow()
                self._cancel_unwanted()
                self._queue_held()
        except BaseException as error:  # nobody must wait for ever
            with self._changed:
                self._broken, calls = error, list(self._unfinished)
            for call in calls:
                call._fail(error)
        finally:
            self._guard.close()
            self._guard.process.wait()
            for sweep in self._sweeps:
                sweep.close()
            self._gone.set()

    def _pause(self) -> bool:
        """Sleeps, the longer the less happens. Returns whether there is more to do."""
        with self._changed:
            idle = not self._held and not self._sweeps
            if idle and self._closing:
                return False
            quiet = time.monotonic() - max(self._last_event, self._last_held)
            if not self._poked:
                self._changed.wait(None if idle else min(max(quiet / 10, 0.01), 1.0))
            self._poked = False
        return True

    def _queue_held(self) -> None:
        with self._changed:
            self._held = [call for call in self._held if not call._withdrawn]
            now = time.monotonic()
            gathering = now < min(self._last_held + _LULL, self._first_held + _LONGEST_GATHERING)
            awaited = self._closing or self._hurried
            if not self._held or self._aborting or gathering and not awaited:
                return
            if sum(sweep.waits() for sweep in self._sweeps) >= _MOST_WAITING_SWEEPS:
                return
            room = _MOST_RUNS
            if self._most_at_once is not None and any(sweep.calls for sweep in self._sweeps):
                # gpurun limits each sweep, but not their sum.
                room = self._most_at_once - sum(len(sweep.calls) for sweep in self._sweeps)
            name = self._held[0]._name
            calls = [call for call in self._held if call._name == name][:max(room, 0)]
            taken = set(calls)
            self._held = [call for call in self._held if call not in taken]
        if calls:
            self._queue(name, calls)

    def _queue(self, name: str, calls: list[Future[Any]]) -> None:
        numbers = ",".join(str(call._number) for call in calls)
        binary = self._binary.setting(_GPURUN_CALLER_HOLD=self._hold,
                                      _GPURUN_CALLER_TIME=str(int(calls[0]._submitted * 1000)))
        try:
            id = binary.detach(f"--name={name}", *self._flags, f"--each=call={numbers}", "--",
                               *self.spool.worker("{call}"), cwd=self._cwd)
        except (Error, OSError) as error:
            for call in calls:
                call._fail(Error(str(error)))
            return
        self._guard.send(f"+{id}")
        self._sweeps.append(Sweep(self._binary, id, calls, self._wake))
        self._wake()  # to begin waiting for it
        self._last_event = time.monotonic()

    def _cancel_unwanted(self) -> None:
        unwanted = []
        for sweep in self._sweeps:
            runs = [run for run, call in sweep.calls.items() if call._withdrawn]
            for run in runs:
                del sweep.calls[run]
            if self._aborting and not sweep.stopping or runs and not sweep.calls:
                unwanted.append(str(sweep.id))
                sweep.stopping = True
            elif not sweep.stopping:
                unwanted += [f"{sweep.id}.{run}" for run in runs]
        self._cancel(unwanted)

    def _cancel(self, jobs: list[str]) -> None:
        # It fails for one that has just ended. One that slips through finds no call to make.
        for at in range(0, len(jobs), _MOST_RUNS):
            with contextlib.suppress(OSError):
                self._binary.run("--cancel", *jobs[at:at + _MOST_RUNS])

    def _follow(self) -> None:
        over = [sweep for sweep in self._sweeps if sweep.over()]
        started, ended = self.spool.numbers("started"), self.spool.numbers("ended")
        for sweep in self._sweeps:
            for call in sweep.calls.values():
                if call._number in started:
                    call._begin()
        now = time.monotonic()
        if ended - self._ended:
            self._last_event = now
            self._next_look = min(self._next_look, now + 5 * self._look_took)
        self._ended = ended
        # A job that is killed leaves no file, so the history is also read unprompted.
        if self._sweeps and now >= self._next_look or over and not self._failed_looks:
            try:
                self._read_history(min([self._last_look] + [sweep.queued for sweep in over]))
            except (Error, OSError) as error:
                self._bear(error)
                return
            self._failed_looks, self._look_took = 0, time.monotonic() - now
            self._next_look = now + max(min((now - self._last_event) / 2, 15), 5 * self._look_took)
            for sweep in over:
                self._conclude(sweep)

    def _bear(self, error: Exception) -> None:
        """Trouble with asking is no reason to stop calls that may have run for days."""
        if self._aborting:
            raise error
        if not self._failed_looks:
            warn(f"cannot read the history, and will try again: {error}")
        self._failed_looks += 1
        self._next_look = time.monotonic() + min(self._failed_looks, 15)

    def _read_history(self, since: float) -> None:
        now = time.time()
        seconds = math.ceil(max(now - since, 0)) + 120  # a Slurm node has a clock of its own
        history = self._binary.report("--history", f"--user={os.geteuid()}", f"--since={seconds}s")
        self._last_look = now
        sweeps = {sweep.id: sweep for sweep in self._sweeps}
        for record in history["jobs"]:
            sweep = sweeps.get(record["id"])
            if sweep is not None and record["run"] in sweep.calls:
                sweep.calls.pop(record["run"])._settle(record)

    def _conclude(self, sweep: Sweep) -> None:
        sweep.fail_the_rest()
        if sweep.record is None or sweep.record["state"] == "lost":
            self._cancel([str(sweep.id)])  # or --restore would bring it back, with no calls to make
        self._sweeps.remove(sweep)
        self._guard.send(f"-{sweep.id}")
