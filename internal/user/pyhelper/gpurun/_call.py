"""One call, in its own process. See _spool.py for the files."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys

from . import _libraries

TYPE_CHECKING = False  # typing takes milliseconds to import, and every call would wait
if TYPE_CHECKING:
    from typing import Any, BinaryIO

VARIABLE = "_GPURUN_CALL"  # the call's file, for the processes that it starts
_WITHDRAWN = 143  # as for any cancelled job


def main(spool: str, number: str) -> int:
    if number == "--early":
        from . import _early
        number = _early.await_turn(spool)
    waiting, started, ended = (f"{spool}/{stage}/{number}"
                               for stage in ("waiting", "started", "ended"))
    os.environ[VARIABLE], pid = started, os.getpid()
    with contextlib.suppress(FileNotFoundError):  # withdrawn, or this is a retry
        os.rename(waiting, started)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(ended)
    try:
        file = open(started, "rb")
    except FileNotFoundError:
        print(f"gpurun: the call was cancelled, or this machine cannot see {spool}",
              file=sys.stderr)
        return _WITHDRAWN
    outcome: bytes | None = None
    trace = None
    try:
        outcome = _dumps(_make(file))
        _libraries.strike_unused(spool)
    except SystemExit as leaving:
        if leaving.code not in (None, 0):
            raise
        outcome = _dumps(None)
    except Exception as error:
        trace = _describe(error)
        print(trace, end="", file=sys.stderr)
        with contextlib.suppress(Exception):  # the traceback will have to do
            outcome = _dumps(error)
    if os.getpid() == pid:
        _write(f"{spool}/partial/{number}", ended, (outcome, trace))
    return 0 if trace is None else 1


def repeat(path: str) -> int:
    """Makes the call as a further rank, whose result nobody asks for."""
    _make(open(path, "rb"))
    return 0


def definitions(path: str) -> dict[str, Any]:
    """The globals of the call's __main__, for a worker of its own."""
    with open(path, "rb") as file:
        caller = pickle.load(file)
    caller.path, caller.start_method = sys.path, None  # multiprocessing has passed on the call's
    return {name: value for name, value in vars(caller.imitate()).items() if name != "__spec__"}


def _make(file: BinaryIO) -> object:
    with file:
        pickle.load(file).imitate()
        function, args, kwargs = pickle.load(file)
    return function(*args, **kwargs)


def _dumps(outcome: object) -> bytes:
    try:
        return pickle.dumps(outcome)
    except (pickle.PicklingError, AttributeError, TypeError):
        from ._pickling import pack_outcome
    return pack_outcome(outcome)


def _describe(error: BaseException) -> str:
    import traceback
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _write(partial: str, path: str, content: object) -> None:
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            pickle.dump(content, file)
        os.rename(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):  # half of it would keep the disk full
            os.unlink(partial)
