"""Whether it is too late for this process to choose its GPUs."""

import ctypes
import os
import sys


def cuda_has_started() -> bool:
    """Asks without starting it, and loads nothing."""
    torch_cuda = sys.modules.get("torch.cuda")
    if torch_cuda is not None and torch_cuda.is_initialized():
        return True
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    success, no_device = 0, 100  # before cuInit, the answer is "not initialized"
    return driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) in (success, no_device)
