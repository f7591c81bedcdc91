"""scenario.py REPORT: prints a scenario for the fake driver, of the machine before the check."""

from __future__ import annotations

import json
import re
import sys
from typing import Any, Dict, Iterator, Tuple

MIB = 1 << 20
NOT_SUPPORTED, RESET_REQUIRED = 3, 16
WDDM = 0
UNLISTED_MIB = 100  # what the fake driver counts for a process with no figure
UNKNOWN_BYTES = 2**64 - 1
MODES = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}
LEVELS = {0: "board", 10: "switch", 20: "switches", 30: "bridge", 40: "node", 50: "system"}
RECOVERY = {1: "reset", 2: "reboot", 3: "drain-p2p", 4: "drain-reset"}
FABRIC = {1: "not-started", 2: "in-progress", 3: "done"}
LISTS = {"Compute": "compute", "Graphics": "graphics", "MPSCompute": "mps"}

Calls = Dict[str, Tuple[int, Any]]


def answers_in(lines: list[str]) -> dict[str, Calls]:
    """Read what nvml.py printed: for each device and call, the code and the value."""
    answers: dict[str, Calls] = {"": {}}
    for line in lines:
        if line.endswith("]"):
            device, call, code, value = json.loads(line)
            answers.setdefault(device, {})[call] = code, value
    return answers


def got(calls: Calls, name: str) -> Any:
    return calls.get("DeviceGet" + name, (0, None))[1]


def failure(calls: Calls, *names: str) -> int:
    codes = (calls.get("DeviceGet" + name, (0, None))[0] for name in names)
    return next((code for code in codes if code != NOT_SUPPORTED and code), 0)


def word(text: object) -> str:
    """A report comes from a stranger, and a line of a scenario can name a file to write."""
    return re.sub(r"[^\w .+()-]", "_", str(text))


def processes(calls: Calls) -> dict[int, tuple[int | None, list[str]]]:
    found: dict[int, tuple[int | None, list[str]]] = {}
    for kind, flag in LISTS.items():
        for pid, used, *_ in got(calls, kind + "RunningProcesses_v3") or []:
            mib = None if used == UNKNOWN_BYTES else int(used) // MIB
            found.setdefault(int(pid), (mib, []))[1].append(flag)
    return found


def memory(calls: Calls) -> str:
    if figures := got(calls, "MemoryInfo_v2"):
        total, reserved, free, _ = (size // MIB for size in figures)
        kind = "v2"
    elif figures := got(calls, "MemoryInfo"):
        total, free, _ = (size // MIB for size in figures)
        kind, reserved = "v1", 0
    else:
        return "memory=none"
    explained = sum(UNLISTED_MIB if mib is None else mib for mib, _ in processes(calls).values())
    used = max(total - reserved - free - explained, 0)
    return f"memory={kind} total={total} reserved={reserved} used={used}"


def health(calls: Calls) -> dict[str, str]:
    """The driver's verdict and the fabric's state, in the words of a scenario."""
    _, code, action = got(calls, "FieldValues") or (0, NOT_SUPPORTED, 0)
    status, state = got(calls, "GpuFabricInfoV") or got(calls, "GpuFabricInfo") or (0, 0)
    fabric = FABRIC.get(state, "none")
    return {"recovery": "none" if code else RECOVERY.get(action, "none"),
            "fabric": "failed" if fabric == "done" and status not in (0, NOT_SUPPORTED) else fabric}


def settings(calls: Calls, whole: bool) -> Iterator[str]:
    if code := failure(calls, "HandleByIndex_v2", "UUID"):
        yield f"error={code:d}"
    if not got(calls, "UUID"):
        return
    yield f'uuid="{word(got(calls, "UUID"))}" name="{word(got(calls, "Name"))}"'
    if code := failure(calls, "MemoryInfo"):
        if not got(calls, "MigMode"):  # such a card answers only through its instances
            yield f"query-error={code:d}"
    else:
        yield memory(calls)
    if not whole:
        if (instance := got(calls, "GpuInstanceId")) is not None:
            yield f"gi={instance:d}"
    else:
        if failure(calls, "PerformanceState", "Temperature") == RESET_REQUIRED:
            yield "reset=needed"
        yield from (f"{key}={value}" for key, value in health(calls).items())
        if got(calls, "DriverModel") == WDDM:
            yield "model=wddm"
        rates, energy = got(calls, "UtilizationRates"), got(calls, "TotalEnergyConsumption")
        yield f"util={int(rates[0]) if rates else 'none'}"
        yield f"energy={'none' if energy is None else int(energy)}"
        yield f"mode={MODES[got(calls, 'ComputeMode') or 0]}"
        yield f"persistent={'on' if got(calls, 'PersistenceMode') else 'off'}"
        yield f"mig={'on' if got(calls, 'MigMode') else 'off'}"


def pid_style(busy: dict[str, Any]) -> str:
    """Tell how the driver listed the main job's task."""
    task = busy["task"]
    calls = answers_in(busy["nvml"]["output"]).get(task["gpu"], {})
    listed = {pid for pid, *_ in got(calls, "ComputeRunningProcesses_v3") or []}
    if task["pid"] in listed:
        return "ours"
    return "hidden" if not listed else "one" if 1 in listed else "foreign"


def lines_of(driver: dict[str, Any]) -> Iterator[str]:
    nvml = driver["idle"]["nvml"]
    answers = answers_in(nvml["output"])
    system = answers.pop("")
    if version := system.get("SystemGetDriverVersion"):
        yield f'driver "{word(version[1])}"'
    yield f"cards {int(got(system, 'Count_v2') or 0)}"
    for device, calls in answers.items():
        if not re.fullmatch(r"\d+([:,]\d+)?", device):
            raise ValueError(f"{device!r} is no device")
        if "," in device:
            level = LEVELS.get(got(calls, "TopologyCommonAncestor"), "system")
            yield f"link {device} {'nvlink' if got(calls, 'P2PStatus') == 0 else level}"
        elif ":" not in device or got(calls, "UUID"):
            yield " ".join(["card", device, *settings(calls, whole=":" not in device)])
            if got(calls, "MigMode"):
                continue  # its instances list the same processes
            for pid, (mib, lists) in processes(calls).items():
                yield f"process {device} {pid} {'none' if mib is None else mib} ghost " \
                    + " ".join(lists)

    if "busy" in driver:
        yield "pids " + pid_style(driver["busy"])

    when = "query" if "Init_v2" in system else "init"
    if nvml["exit_code"] is None:
        yield "hang " + when
    elif not nvml["output"]:
        yield "init-error 12"  # there is no library
    elif nvml["exit_code"] != 0:
        yield "crash " + when
    elif code := system["Init_v2"][0]:
        yield f"init-error {code:d}"


def main(path: str) -> None:
    try:
        with open(path) as file:
            print(*lines_of(json.load(file)["driver"]), sep="\n")
    except (OSError, ValueError, LookupError, TypeError) as error:
        sys.exit(f"scenario.py: {path} is no report of check.sh with a driver's answers: {error!r}")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
