"""Runs a command, prints its output only once it has ended, and then runs a further one."""
import subprocess
import sys

print(subprocess.run(sys.argv[1:], capture_output=True, text=True).stdout, flush=True)
subprocess.run(["touch", "further"])
