"""Imports DeepSpeed under strace, and lists all that a quiet import would not have done."""

import re

from opfactory.verify import clean_room

from . import tools

_CODE = """
import os, sys, torch
os.path.exists("MARK")
import deepspeed
assert deepspeed.get_accelerator()._name == "cuda"
os.path.exists("MARK")
assert not torch.cuda.is_initialized()
"""
_NOISE = re.compile(r"execve\(|O_CREAT|O_WRONLY|mkdir|flock\(")


def noise(job, stack, folder, variables):
    """PATH has no program, and the home is empty. What happens at exit counts too."""
    python = clean_room.make(job, stack, folder)
    python.with_name("df").unlink(missing_ok=True)
    strace = [tools.need("strace"), "-f", "--seccomp-bpf", "-e", "trace=%file,flock", "-o"]
    base = {"HOME": folder, "TMPDIR": folder, "PATH": python.parent, **variables}
    result = tools.run(*strace, folder / "trace", python, "-B", "-c", _CODE, base=base, cwd=folder)
    calls = (folder / "trace").read_text(errors="replace").partition('"MARK"')[2].splitlines()
    found = [call for call in calls if _NOISE.search(call) and '"/dev/null"' not in call]
    return found + re.findall("libcuda: .*", result.stderr)
