"""Finding the gpurun program, writing its flags, and running it."""

from __future__ import annotations

import copy
import datetime
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any, Dict, Iterable, Mapping

Report = Dict[str, Any]


class Error(Exception):
    """gpurun refused, or failed. The text says why."""

    __module__ = "gpurun"


def program() -> str:
    """The wheel's own binary if there is one, since its environment may not be active."""
    places = [sysconfig.get_path("scripts"), *os.get_exec_path()]
    site = Path(__file__).absolute().parents[1]
    if site.name in ("site-packages", "dist-packages"):  # in PREFIX/lib/pythonX.Y
        places.insert(0, os.path.normpath(site / "../../../bin"))
    found = shutil.which("gpurun", path=os.pathsep.join(places))
    if found is None:
        raise Error("cannot find the gpurun program; install its wheel, or put it on PATH")
    return os.path.abspath(found)


def flags(options: Mapping[str, object]) -> list[str]:
    """The long flags that these keywords stand for. gpurun judges the values."""
    words = []
    for keyword, value in options.items():
        flag = "--" + keyword.replace("_", "-")
        if keyword == "slurm" and value is False:
            words.append("--local")
        elif keyword == "snapshot" and value is False:  # which overrules the setting
            words.append("--snapshot=false")
        elif value is True:
            words.append(flag)
        elif value is None or value is False:
            pass
        elif keyword == "each" and isinstance(value, Mapping):
            words += [f"{flag}={name}={_text(values)}" for name, values in value.items()]
        elif keyword in ("each", "slurm_arg") and isinstance(value, (list, tuple)):
            words += [f"{flag}={item}" for item in value]
        else:
            words.append(f"{flag}={_text(value)}")
    return words


def _text(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():f}s"
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(_text, value))
    return str(value)


def refuse(keywords: Iterable[str], caller: str) -> None:
    """Raise for the first of these keywords, which would break what caller promises."""
    for keyword in sorted(keywords):
        raise TypeError(f"{caller} does not take {keyword}=; leave it out")


class Binary:
    """gpurun, as it would run now: later changes to the environment do not reach it."""

    def __init__(self) -> None:
        self.path = program()
        self.env = dict(os.environ)
        if self.env.get("GPURUN_DIR"):  # a relative one would be lost with a chdir
            self.env["GPURUN_DIR"] = os.path.abspath(self.env["GPURUN_DIR"])

    def start(self, *args: str, cwd: str | None = None,
              stdin: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
        # In a session of its own, so that Ctrl-C is ours to handle.
        return subprocess.Popen([self.path, *args], cwd=cwd, env=self.env, stdin=stdin,
                                stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                                start_new_session=True)

    def run(self, *args: str, cwd: str | None = None,
            timeout: float | None = None) -> subprocess.CompletedProcess[bytes]:
        with self.start(*args, cwd=cwd) as process:
            try:
                out, said = process.communicate(timeout=timeout)
            finally:
                process.kill()
        return subprocess.CompletedProcess(args, process.returncode, out, said)

    def output(self, *args: str) -> bytes:
        done = self.run(*args)
        if done.returncode != 0:
            raise refusal(done.stderr, done.returncode)
        return done.stdout

    def take_snapshot(self, flags: list[str], cwd: str) -> str:
        """A hold on a snapshot of the code, or "" if neither flags nor settings ask for one."""
        if "--snapshot=false" in flags:
            return ""
        done = self.run("--_take-snapshot", *{"--snapshot"}.intersection(flags), cwd=cwd)
        if done.returncode != 0:
            raise refusal(done.stderr, done.returncode)
        return os.fsdecode(done.stdout)

    def setting(self, **variables: str) -> Binary:
        """The same program, with these in its environment too."""
        other = copy.copy(self)
        other.env = {**self.env, **variables}
        return other

    def report(self, *args: str) -> Report:
        report: Report = json.loads(self.output(*args, "--json"))
        return report

    def detach(self, *args: str, cwd: str | None = None) -> int:
        """Queue a job, and return its id."""
        done = self.run("--detach", *args, cwd=cwd)
        if done.returncode != 0:
            raise refusal(done.stderr, done.returncode)
        relay(done.stderr)
        return int(done.stdout)


def refusal(said: bytes, code: int) -> Error:
    return Error(said.decode(errors="replace").strip() or f"gpurun ended with code {code}")


def relay(said: bytes) -> None:
    """Through sys.stderr, since a notebook does not show what goes to descriptor 2."""
    if said and sys.stderr is not None:
        try:
            print(said.decode(errors="replace"), end="", file=sys.stderr, flush=True)
        except (OSError, ValueError):
            pass  # a closed stream is no reason to lose a job
