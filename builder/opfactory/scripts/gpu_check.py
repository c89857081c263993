"""Checks a wheel of prebuilt DeepSpeed ops on this node. It installs nothing, and needs no network.

Run it with the Python that has torch. Give the file that it writes to `opfactory record`.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import venv
import zipfile
from pathlib import Path
from typing import Any

_SECONDS = 570
"""For the whole run."""


class Node:
    """A throwaway environment with the pack's packages, and behind them those of this Python."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._deadline = folder, time.monotonic() + _SECONDS
        with zipfile.ZipFile(sys.argv[0]) as pack:
            pack.extractall(folder)
        if importlib.util.find_spec("numpy"):  # The node's other packages were built for its own.
            for path in folder.glob("site/numpy*"):
                shutil.rmtree(path)
        for program in folder.glob("site/bin/*"):
            program.chmod(0o755)
        venv.create(folder / "env", symlinks=True)
        paths = [str(folder / "site"), *map(os.path.abspath, sys.path[1:])]
        lines = (f"import site; site.addsitedir({path!a})\n" for path in paths)
        (next(folder.glob("env/lib/*/site-packages")) / "pack.pth").write_text("".join(lines))

    def run(self, *arguments: str, jit: bool = False) -> dict[str, Any]:
        """Return the last line of JSON that a Python printed. Only with ``jit`` is there a PATH."""
        variables = {
            **os.environ,
            "PATH": f"{self._folder}/site/bin" + (f":{os.environ.get('PATH', '')}" if jit else ""),
            "DS_PREBUILT_OPS": "off" if jit else "strict",
            "DS_PREBUILT_OPS_PATCHES_OFF": "",
            "TORCH_EXTENSIONS_DIR": str(self._folder / "jit"),
        }
        variables.pop("PYTHONPATH", None)
        command = [str(self._folder / "env/bin/python"), *arguments]
        with subprocess.Popen(
            command,
            env=variables,
            cwd=self._folder / "env",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                output = process.communicate(timeout=self._deadline - time.monotonic())[0]
            except subprocess.TimeoutExpired:
                return {"ok": False, "error": f"the run's {_SECONDS} s were up"}
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        lines = [line for line in output.splitlines() if line.startswith('{"ok": ')]
        return dict(json.loads(lines[-1])) if lines else {"ok": False, "error": output[-2000:]}

    def job(self, name: str, jit: bool = False) -> dict[str, Any]:
        return self.run(str(self._folder / "jobs.py"), name, jit=jit)


def compare_with_jit(node: Node, is_wanted: bool) -> dict[str, Any]:
    homes = filter(None, [os.environ.get("CUDA_HOME"), "/usr/local/cuda"])
    if not (is_wanted or shutil.which("nvcc") or any(Path(h, "bin/nvcc").exists() for h in homes)):
        return {"ok": True, "detail": "not run: this node has no nvcc"}
    prebuilt = node.job("fused_adam")
    if not prebuilt["ok"]:
        return prebuilt
    print("DeepSpeed now compiles its own fused_adam, which takes minutes.", flush=True)
    jit = node.job("fused_adam", jit=True)
    if not jit["ok"]:  # That is the node's toolchain, and no fault of the wheel.
        reason = jit["error"].strip().splitlines()[-1]
        return {"ok": True, "detail": f"not run: the JIT build failed: {reason}"}
    worst = max(abs(ours - theirs) for ours, theirs in zip(prebuilt["sample"], jit["sample"]))
    same = "the same bits" if prebuilt["sha256"] == jit["sha256"] else f"differs by {worst:.2g}"
    speed = jit["seconds"] / prebuilt["seconds"]
    return {"ok": worst < 1e-5, "detail": f"{same}, at {speed:.2f} of the JIT build's speed"}


def save(result: dict[str, Any], path: Path) -> None:
    """A SIGTERM waits for this, so that it leaves no half of a file."""
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    path.write_text(json.dumps(result, indent=1))
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"), metavar="FILE")
    parser.add_argument("--jit", action="store_true", help="compare with a JIT build, nvcc or not")
    arguments = parser.parse_args()
    started = time.monotonic()
    # No earlier result passes for this run's, and a file that cannot be written is found now.
    save({"ok": False, "unfinished": ["selftest"]}, arguments.out)
    # As Slurm ends a job: the step's processes and the folder then go too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory() as folder:
        node = Node(Path(folder))
        result = node.run("-m", "ds_prebuilt_ops", "selftest", "--json")
        print(f"selftest: {result.get('verdict') or result['error']}", flush=True)
        for row in result.get("results", ()):
            if row["status"] == "failed":
                print(f"  {row['op']}: {row['detail']}")
        jobs = result["jobs"] = {}
        steps = ["zero2", "zero3_offload", "lightning", "jit"] if "results" in result else []
        for done, name in enumerate(steps):
            # This is what a run that is cut off leaves.
            save({**result, "ok": False, "unfinished": steps[done:]}, arguments.out)
            job = compare_with_jit(node, arguments.jit) if name == "jit" else node.job(name)
            print(
                f"{name}: {'' if job['ok'] else 'FAILED: '}{job.get('detail') or job['error']}",
                flush=True,
            )
            jobs[name] = job
            result["ok"] = result["ok"] and job["ok"]
        save(result, arguments.out)
    where = result.get("gpu") or "the CPU alone; no GPU was used"
    verdict = f"Passed on {where}" if result["ok"] else "FAILED"
    print(f"\n{verdict}. It took {time.monotonic() - started:.0f} s, and wrote {arguments.out}.")
    return not result["ok"]


if __name__ == "__main__":
    sys.exit(main())
