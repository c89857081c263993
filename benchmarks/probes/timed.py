"""Runs a command, and adds its CPU time to a file. Usage: timed.py FILE NAME COMMAND..."""

import os
import subprocess
import sys

path, name, *command = sys.argv[1:]
status = subprocess.call(command)
with open(path, "a") as file:
    print(name, sum(os.times()[2:4]), file=file)
sys.exit(status)
