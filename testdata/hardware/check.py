"""Checks a built gpurun against real GPUs, and writes the results to one file."""

from __future__ import annotations

import argparse
import faulthandler
import os
import platform
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import driver
from checks import CHECKS
from report import Report
from rig import Failed, Machine, Rig, Skipped

# The first import of PyTorch can take a minute on a cold disk.
FIRST_CHECK_SECONDS, CHECK_SECONDS = 120, 60
CLEAN_UP_SECONDS = 15


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="check.sh", description=__doc__)
    parser.add_argument("binary", type=Path, help="the gpurun to check")
    parser.add_argument("checks", nargs="*", metavar="check",
                        help="only these: " + " ".join(CHECKS))
    parser.add_argument("--report", type=Path, metavar="FILE",
                        default=Path(os.environ.get("OUT", "."), "gpurun-hardware.json"),
                        help="default: gpurun-hardware.json, in $OUT or else here")
    parser.add_argument("--limit", type=int, default=470, metavar="SECONDS",
                        help="end within this time, whatever fails (default: 470)")
    options: argparse.Namespace = parser.parse_intermixed_args()
    if not options.binary.is_file() or not os.access(options.binary, os.X_OK):
        parser.error(f"{options.binary} is not a program")
    for name in options.checks:
        if name not in CHECKS:
            parser.error(f"there is no check {name}; choose from: {' '.join(CHECKS)}")
    if options.limit <= CLEAN_UP_SECONDS:
        parser.error(f"--limit must leave more than the {CLEAN_UP_SECONDS} s for cleaning up")
    if options.report.exists() and not options.report.is_file():
        parser.error(f"--report must name a file, and {options.report} is none")
    return options


def run_check(name: str, machine: Machine, seconds: float) -> None:
    rig, began = Rig(machine, name, seconds), time.monotonic()
    try:
        verdict, detail = "PASS", CHECKS[name](rig)
    except Skipped as skipped:
        verdict, detail = "SKIP", str(skipped)
    except Failed as failed:
        verdict, detail = "FAIL", str(failed)
    except Exception:  # such as an answer of a shape that no fake has given
        verdict, detail = "FAIL", traceback.format_exc(limit=-2)
    finally:
        evidence = rig.evidence()
        rig.clean_up()
    machine.report.record(name, verdict, detail, time.monotonic() - began,
                          evidence if verdict == "FAIL" else [])


def run_checks(names: list[str], machine: Machine, seconds: float) -> None:
    end = time.monotonic() + seconds
    driver.record(machine, "idle", min(seconds / 2, 20))
    allowed = FIRST_CHECK_SECONDS
    for name in names:
        left = end - time.monotonic()
        if left <= 0:
            return
        run_check(name, machine, left if name == names[-1] else min(left, allowed))
        allowed = CHECK_SECONDS


def main() -> int:
    options = parse_options()
    # Even a look into /proc can block on a process that is stuck in the driver.
    faulthandler.dump_traceback_later(options.limit, exit=True)
    # This also gives the jobs a SIGINT that is not ignored, if ours was.
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)

    names = [name for name in CHECKS if name in (options.checks or CHECKS)]
    try:
        report = Report(options.report, names)
    except OSError as error:
        print(f"check.sh: cannot write {options.report}: {error.strerror}; use --report FILE",
              file=sys.stderr)
        return 2
    report.note("machine", "kernel", f"{platform.release()} {platform.machine()}")
    report.note("machine", "python", platform.python_version())
    report.note("machine", "root", os.geteuid() == 0)
    # Not in $TMPDIR, which can be too long a path for the sockets of MPS.
    with tempfile.TemporaryDirectory(prefix="gpurun-check", dir="/tmp") as work:
        machine = Machine(Path(work), options.binary.resolve(), report)
        try:
            run_checks(names, machine, options.limit - CLEAN_UP_SECONDS)
        except KeyboardInterrupt:
            print("Interrupted.")
    print(report.summary())
    return 0 if report.passed() else 1


if __name__ == "__main__":
    sys.exit(main())
