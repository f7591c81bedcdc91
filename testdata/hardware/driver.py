"""Records the driver's raw answers, from NVML and from nvidia-smi."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
import sys
from pathlib import Path

from rig import HERE, JSON, Failed, Machine, Rig

SMI_QUESTIONS = (
    "", "-L", "topo -m",
    "--query-compute-apps=gpu_uuid,pid,used_memory --format=csv",
    "--query-gpu=index,uuid,name,driver_version,memory.total,memory.used,memory.free,"
    "utilization.gpu,temperature.gpu,pstate,compute_mode,persistence_mode --format=csv",
    "--query-gpu=index,fabric.state,fabric.status --format=csv",
    "--query-gpu=index,gpu_recovery_action --format=csv",
)

# The name of any other program could tell what somebody works on.
WELL_KNOWN = re.compile(r"python[\d.]*|Xorg|Xwayland|gnome-[a-z-]+|kwin_\w+|nvidia-[a-z-]+")
PROCESS_ROW = re.compile(r"(\|[\s\dN/A]+ [CGMO+]+ +)(.*)( (?:\d+MiB|N/A) +\|)")


def public_name(program: str) -> str:
    name = program.strip().rpartition("/")[2]
    return name if WELL_KNOWN.fullmatch(name) else "other"


def public_screen(lines: list[str]) -> list[str]:
    """Take the programs' names out of the table of processes, and keep its layout."""
    table = next((n for n, line in enumerate(lines) if "Processes:" in line), len(lines))
    public = lines[:table]
    for line in lines[table:]:
        if row := PROCESS_ROW.fullmatch(line):
            line = row[1] + public_name(row[2]).ljust(len(row[2])) + row[3]
        elif re.match(r"\| +\d", line):
            line = "| a process, in a layout that is not known |"
        public.append(line)
    return public


def local_names(calls: list[str]) -> dict[int, str]:
    """Name those of the driver's pids that exist here."""
    names = {}
    for call in calls:
        if "RunningProcesses" in call and call.endswith("]]]"):
            for pid, *_ in json.loads(call)[3]:
                with contextlib.suppress(OSError):
                    names[pid] = public_name(Path(f"/proc/{pid}/comm").read_text(errors="replace"))
    return names


def record(machine: Machine, moment: str, seconds: float, **facts: object) -> None:
    rig = Rig(machine, "driver-" + moment, seconds)
    programs = {"nvml": rig.start(sys.executable, str(HERE / "nvml.py"))}
    if shutil.which("nvidia-smi"):
        for question in SMI_QUESTIONS:
            programs[f"nvidia-smi {question}".strip()] = rig.start("nvidia-smi", *question.split())
    answers: JSON = {}
    try:
        for name, program in programs.items():
            with contextlib.suppress(Failed):
                rig.finish(program)
            answers[name] = {
                "exit_code": program.process.poll(),  # null: it hung
                "output": public_screen(program.out.read_text(errors="replace").splitlines()),
                "errors": machine.report.scrub(program.err.read_text(errors="replace")),
            }
    finally:
        rig.clean_up()
    facts["local_pids"] = local_names(answers["nvml"]["output"])
    machine.report.note("driver", moment, {**facts, **answers})
