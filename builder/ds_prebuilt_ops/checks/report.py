"""What ``selftest`` prints. ``opfactory record`` reads its JSON."""

from __future__ import annotations

import hashlib
from dataclasses import asdict, dataclass

from ..loading.installed import InstalledWheel
from . import runner
from .runner import Result

_WORDS = {"ran": "passed", "loaded": "loaded", "skipped": "not loaded", "failed": "FAILED"}


@dataclass(frozen=True)
class Report:
    wheel: InstalledWheel
    results: list[Result]
    gpu: str | None

    @property
    def ok(self) -> bool:
        return not self._ops("failed")

    def to_json(self) -> dict[str, object]:
        # The manifest holds the hash of every binary, and each is checked before it is loaded.
        path = self.wheel.root / self.wheel.manifest.target.manifest_path
        manifest = hashlib.sha256(path.read_bytes()).hexdigest()
        return {
            "ok": self.ok,
            "format": 1,
            "wheel": {"version": str(self.wheel.manifest.version), "manifest_sha256": manifest},
            "gpu": self.gpu,
            "verdict": self.verdict(),
            "results": [asdict(result) for result in self.results],
        }

    def text(self) -> str:
        return "\n".join([*map(_line, self.results), "", self.verdict()])

    def verdict(self) -> str:
        if not self.ok:
            return f"FAILED: {', '.join(sorted(self._ops('failed')))}."
        text = f"Passed: {_count(self._ops('ran', 'cpu'))} on this CPU"
        if self.gpu:
            text += f", {_count(self._ops('ran', 'gpu'))} on {self.gpu}"
        ran = {result.builder for result in self.results if result.status == "ran"}
        idle = {row.op for row in self.results if row.builder and row.builder not in ran}
        return f"{text}. Not run: {', '.join(sorted(idle))}." if idle else f"{text}."

    def _ops(self, status: str, device: str | None = None) -> set[str]:
        rows = (result for result in self.results if device in (None, result.device))
        return {result.op for result in rows if result.status == status}


def make(wheel: InstalledWheel, *others: InstalledWheel, best_only: bool) -> Report:
    results: list[Result] = []
    for one in (wheel, *others):
        results += runner.run(one, best_only=best_only)
        if not best_only:
            results += [*runner.run_triton(one), *runner.run_through_deepspeed(one)]
    used_gpu = any(row.device == "gpu" and row.status in ("ran", "failed") for row in results)
    return Report(wheel, results, runner.gpu_name() if used_gpu else None)


def _count(ops: set[str]) -> str:
    return "1 check" if len(ops) == 1 else f"{len(ops)} checks"


def _line(result: Result) -> str:
    not_run = "not run: " if result.status == "loaded" and result.detail else ""
    where = f"{result.device} {result.instruction_set}"
    return f"{result.op:<26}{where:<14}{_WORDS[result.status]:<12}{not_run}{result.detail}".rstrip()
