"""Runs its arguments as a command, prints what that printed once it has ended, and then runs a further one."""
import subprocess
import sys

print(subprocess.run(sys.argv[1:], capture_output=True, text=True).stdout, flush=True)
subprocess.run(["touch", "further"])
