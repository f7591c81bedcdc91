"""Does what a notebook does with a kernel behind gpurun, and interrupts two cells."""
# mypy: allow-untyped-defs, allow-untyped-calls, allow-subclassing-any
import json
import sys
from pathlib import Path

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

Path("kernels/gpu").mkdir(parents=True)
Path("kernels/gpu/kernel.json").write_text(json.dumps({
    "argv": ["gpurun", sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"],
    "display_name": "GPU", "language": "python",
}))
specs = KernelSpecManager(kernel_dirs=["kernels"])
kernel = KernelManager(kernel_name="gpu", kernel_spec_manager=specs, transport="ipc")
kernel.start_kernel()
client = kernel.client()
client.start_channels()
client.wait_for_ready(50)


def show(message):
    content = message["content"]
    if message["msg_type"] == "error":
        print(content["ename"], flush=True)
    elif content.get("text", "").startswith("training"):
        kernel.interrupt_kernel()
    elif message["msg_type"] == "stream":
        print(content["text"], end="", flush=True)


def run(cell):
    client.execute_interactive(
        cell, output_hook=show, timeout=50, stop_on_error=False, allow_stdin=False)


run("import os, time; cells = 0")
for _ in range(2):
    # The print is a thread's, so that the interrupt cannot land inside it.
    run("""
import threading
cells += 1
threading.Timer(0.1, print, ["training"]).start()
while True:
    time.sleep(0.01)
""")
run("print(f\"{cells} cells on GPU {os.environ['CUDA_VISIBLE_DEVICES']}\")")
kernel.shutdown_kernel()
