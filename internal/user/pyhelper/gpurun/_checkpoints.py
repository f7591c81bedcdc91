"""Checkpoints that appear whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import os

# Every call of an Executor waits for what is imported here, so the rest is imported on use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator


@contextlib.contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yield a temporary path, and rename it to path if the block succeeds.

    Write a file or a directory there. A failure leaves the old one as it was.
    """
    import shutil
    import tempfile

    parent, name = os.path.split(os.path.abspath(path))
    target = os.path.join(parent, name)
    os.makedirs(parent, exist_ok=True)
    # The name stays the same, since libraries choose a format by it.
    scratch = tempfile.mkdtemp(prefix=".tmp-", dir=parent)
    new = os.path.join(scratch, name)
    old = new + ".old"
    try:
        yield new
        _sync(new)
        for folder, _, files in os.walk(new):
            for file in files + [os.curdir]:
                _sync(os.path.join(folder, file))
        if os.path.isdir(new) and os.path.isdir(target):
            os.rename(target, old)  # a rename cannot replace a full directory
        os.replace(new, target)
        _sync(parent)
    finally:
        if os.path.lexists(old) and not os.path.lexists(target):
            os.rename(old, target)
        shutil.rmtree(scratch, ignore_errors=True)


def _sync(path: str) -> None:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise
    finally:
        os.close(fd)


_UNFINISHED = (r"^\.|^tmp[-_.]|~$|[.-]tmp($|[-_.\d])"
               r"|\.(temp|part|partial|incomplete)$")


def _unfinished_by_trainer(path: str) -> bool:
    """It marks only a save that a stop has asked for. Any save writes trainer_state.json last."""
    def has(directory: str, name: str) -> bool:
        return os.path.exists(os.path.join(directory, name))

    parent, name = os.path.split(path)
    if any(has(place, "checkpoint-is-incomplete.txt") for place in (path, parent)):
        return True
    if not name.startswith("checkpoint-") or not os.path.isdir(path):
        return False
    return not has(path, "trainer_state.json") and (has(path, "training_args.bin") or any(
        has(os.path.join(parent, other), "trainer_state.json") for other in os.listdir(parent)))


def latest_checkpoint(directory: str | os.PathLike[str],
                      pattern: str = "*") -> str | None:
    """The path of the newest entry that matches the glob pattern, or None.

    Hidden and temporary entries (.x, x.tmp, x.part, tmp-x) never count, nor
    does a directory that Hugging Face's Trainer has not finished.
    """
    import glob
    import re

    root = os.fspath(directory) or os.curdir
    found = []
    for path in glob.glob(os.path.join(glob.escape(root), pattern)):
        name = os.path.relpath(path, root)
        if any(re.search(_UNFINISHED, part) for part in name.split(os.sep)):
            continue
        if _unfinished_by_trainer(path):
            continue
        # Where the clock is coarse, step-10 still comes after step-9.
        numbers = [int(digits) for digits in re.findall(r"\d+", name)]
        with contextlib.suppress(OSError):
            found.append((os.stat(path).st_mtime_ns, numbers, path))
    return max(found)[2] if found else None
