"""Prints what NVML answers, a line of JSON for each call. It only calls getters.

The call's name is printed before it is made, so that a hang or a crash shows where.
"""

from __future__ import annotations

import ctypes
import json
import os
import struct
from typing import Any

NO_SUCH_FUNCTION = 13
NVLINK = 2
RECOVERY_ACTION = 230

# For each call about a device: its leading arguments, and how its answer is laid out.
NUMBERS = {
    "ComputeMode": ((), "I"), "PersistenceMode": ((), "I"), "MigMode": ((), "I"),
    "DisplayActive": ((), "I"), "PerformanceState": ((), "I"), "Temperature": ((0,), "I"),
    "UtilizationRates": ((), "II"), "TotalEnergyConsumption": ((), "Q"),
    "DriverModel": ((), "I"), "MemoryInfo": ((), "QQQ"),
    "GpuInstanceId": ((), "I"), "ComputeInstanceId": ((), "I"),
}


class Library:
    def __init__(self) -> None:
        self.lib = ctypes.CDLL("libnvidia-ml.so.1", os.RTLD_LAZY)

    def call(self, device: str, name: str, *args: object) -> int:
        print(json.dumps([device, name])[:-1], end="", flush=True)
        function = getattr(self.lib, "nvml" + name, None)
        return int(function(*args)) if function else NO_SUCH_FUNCTION

    def answer(self, code: int, value: Any = None) -> Any:
        value = None if code else value
        print(",", json.dumps([code, value])[1:], flush=True)
        return value

    def numbers(self, device: str, name: str, layout: str, *args: object, start: int = 0) -> Any:
        out, spare = (ctypes.c_uint64 * 8)(start), (ctypes.c_uint64 * 8)()
        code = self.call(device, name, *args, out, spare)
        values = struct.unpack_from(layout, out)
        return self.answer(code, values if len(values) > 1 else values[0])

    def text(self, device: str, name: str, *args: object) -> None:
        out = ctypes.create_string_buffer(96)
        code = self.call(device, name, *args, out, len(out))
        self.answer(code, out.value.decode(errors="replace"))

    def handle(self, device: str, name: str, *args: object) -> ctypes.c_void_p | None:
        out = ctypes.c_void_p()
        code = self.call(device, name, *args, ctypes.byref(out))
        self.answer(code)
        return None if code else out

    def processes(self, device: str, kind: str, handle: object) -> None:
        """Each is a pid, its bytes, and its GPU and compute instances."""
        count, out = ctypes.c_uint(1024), ctypes.create_string_buffer(1024 * 32)
        code = self.call(device, f"DeviceGet{kind}RunningProcesses_v3",
                         handle, ctypes.byref(count), out)
        self.answer(code, list(struct.iter_unpack("IQII", out.raw[:24 * min(count.value, 1024)])))

    def recovery(self, device: str, handle: object) -> None:
        """The driver's verdict is the type of the value, the code for that field, and the value."""
        field = (ctypes.c_uint * 10)(RECOVERY_ACTION)
        self.answer(self.call(device, "DeviceGetFieldValues", handle, 1, field), field[6:9])

    def describe(self, device: str, handle: object) -> None:
        self.text(device, "DeviceGetUUID", handle)
        self.text(device, "DeviceGetName", handle)
        self.numbers(device, "DeviceGetMemoryInfo_v2", "8xQQQQ", handle, start=2 << 24 | 40)
        for name, (args, layout) in NUMBERS.items():
            self.numbers(device, "DeviceGet" + name, layout, handle, *args)
        self.recovery(device, handle)
        # Its status and its state.
        self.numbers(device, "DeviceGetGpuFabricInfo", "16xI4xB", handle)
        self.numbers(device, "DeviceGetGpuFabricInfoV", "20xI4xB", handle, start=2 << 24 | 36)
        for kind in "Compute", "Graphics", "MPSCompute":
            self.processes(device, kind, handle)


def main() -> None:
    nvml = Library()
    code = nvml.call("", "Init_v2")
    nvml.answer(code)
    if code:
        return
    nvml.text("", "SystemGetDriverVersion")
    cards: dict[int, object] = {}
    for index in range(nvml.numbers("", "DeviceGetCount_v2", "I") or 0):
        card = nvml.handle(str(index), "DeviceGetHandleByIndex_v2", index)
        if not card:
            continue
        nvml.describe(str(index), card)
        for slot in range(nvml.numbers(str(index), "DeviceGetMaxMigDeviceCount", "I", card) or 0):
            name = f"{index}:{slot}"
            if instance := nvml.handle(name, "DeviceGetMigDeviceHandleByIndex", card, slot):
                nvml.describe(name, instance)
        for other, peer in cards.items():
            nvml.numbers(f"{other},{index}", "DeviceGetP2PStatus", "I", card, peer, NVLINK)
            nvml.numbers(f"{other},{index}", "DeviceGetTopologyCommonAncestor", "I", card, peer)
        cards[index] = card


if __name__ == "__main__":
    main()
