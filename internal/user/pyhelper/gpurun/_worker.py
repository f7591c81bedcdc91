"""Makes one call for an Executor: python _worker.py SPOOL NUMBER.

It is run by its path, so that caller and worker are always of one version,
whichever gpurun package the job would import. See _spool.py for the files.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import sys
import traceback
from typing import Any

_WITHDRAWN = 143  # as for any cancelled job


def main(spool: str, number: str) -> int:
    waiting, started, ended = (f"{spool}/{s}/{number}" for s in ("waiting", "started", "ended"))
    # Lightning starts its other ranks by running this command again.
    first = os.environ.get("_GPURUN_CALL") != started
    os.environ["_GPURUN_CALL"], pid = started, os.getpid()
    if first:
        with contextlib.suppress(FileNotFoundError):  # withdrawn, or this is a retry
            os.rename(waiting, started)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(ended)
    try:
        with open(started, "rb") as file:
            sys.path[:], pickler, call = pickle.load(file)
    except FileNotFoundError:
        print(f"gpurun: the call was cancelled, or this machine cannot see {spool}",
              file=sys.stderr)
        return _WITHDRAWN
    dumps = importlib.import_module(pickler).dumps
    trace = None
    try:
        function, args, kwargs = pickle.loads(call)
        del call
        outcome = dumps(function(*args, **kwargs))
    except BaseException as error:
        trace, outcome = _describe(error), None
        print(trace, end="", file=sys.stderr)
        with contextlib.suppress(Exception):  # the traceback will have to do
            outcome = dumps(error)
    if first and os.getpid() == pid:
        _write(f"{spool}/partial/{number}", ended, (outcome, trace))
    return 0 if trace is None else 1


def _describe(error: BaseException) -> str:
    below_main = error.__traceback__.tb_next if error.__traceback__ else None
    return "".join(traceback.format_exception(type(error), error, below_main))


def _write(partial: str, path: str, content: Any) -> None:
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        pickle.dump(content, file)
    os.rename(partial, path)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:3]))
