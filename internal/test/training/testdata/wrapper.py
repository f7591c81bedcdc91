"""Runs its arguments as a command, and then a further one, whatever the first returned."""
import subprocess
import sys

for command in sys.argv[1:], ["touch", "further"]:
    subprocess.run(command)
