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
    """PATH has no program, and the home is empty. What happens at exit counts too.

    Importing torch._dynamo uses TMPDIR, so there only a file that stays is reported.
    """
    python, scratch = clean_room.make(job, stack, folder), folder / "tmp"
    python.with_name("df").unlink(missing_ok=True)
    scratch.mkdir()
    strace = [tools.need("strace"), "-f", "--seccomp-bpf", "-e", "trace=%file,flock", "-o"]
    base = {"HOME": folder, "TMPDIR": scratch, "PATH": python.parent, **variables}
    result = tools.run(*strace, folder / "trace", python, "-B", "-c", _CODE, base=base, cwd=folder)
    calls = (folder / "trace").read_text(errors="replace").partition('"MARK"')[2].splitlines()
    harmless = ('"/dev/null"', f'"{scratch}/')
    found = [call for call in calls if _NOISE.search(call) and not any(map(call.count, harmless))]
    left = [str(path) for path in scratch.rglob("*") if path.is_file()]
    return found + left + re.findall("libcuda: .*", result.stderr)
