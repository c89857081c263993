"""Which installed wheel serves an op on this node. Jobs, doctor and selftest all ask here."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..errors import PrebuiltOpsError, RefusedError
from ..spec import faults
from ..spec.environment import Environment
from ..spec.manifest import Op
from ..spec.names import BINARY_PACKAGE, PORTABLE_PACKAGE
from . import SITE, builders, installed, mode, sources
from .installed import InstalledWheel

_CALL_PIN_MEMORY = {"async_io", "gds"}
"""They pass C++ tensors to pin_memory's library, so all three must come from one build."""
FAMILY = {*_CALL_PIN_MEMORY, "pin_memory"}


@dataclass(frozen=True)
class Choice:
    wheel: InstalledWheel
    op: Op
    instruction_set: str

    @property
    def fault(self) -> str:
        return faults.of(self.wheel.manifest, self.op.name)


class Wheels:
    """Its methods import what few jobs need, as every job pays for this module's own imports."""

    def __init__(
        self,
        fitting: Sequence[InstalledWheel],
        here: Environment,
        misfits: Sequence[PrebuiltOpsError] = (),
        site: str = SITE,
    ) -> None:
        self.fitting = fitting
        """The exact wheel comes first."""
        self.here = here
        self.misfits = misfits
        """Why any other wheel that is installed is of no use."""
        self._site = site
        """The folder of that environment's loader, which has its mode."""
        self._sha256 = functools.cache(sources.sha256_of)  # An op's versions have the same paths.
        self._unchanged = functools.cache(self._find_unchanged)

    @classmethod
    def for_a_job(cls, here: Environment) -> Wheels:
        """It answers as ``installed_in`` does. For an unchanged release it reads far less."""
        release = here.deepspeed.version if here.deepspeed else None
        found = cls.installed_in(here, release)
        excerpts = (one for one in found.fitting if release in one.manifest.releases)
        if all(found._has_all_as_released(wheel, release or "") for wheel in excerpts):
            return found
        return cls.installed_in(here)

    @classmethod
    def installed_in(cls, here: Environment, release: str | None = None) -> Wheels:
        fitting, misfits = [], []
        for package in (BINARY_PACKAGE, PORTABLE_PACKAGE):
            try:
                wheel = installed.find_in(package, release)
                if wheel and (found := sources.wheel_differences(wheel.manifest, here)):
                    from . import refusals

                    raise refusals.misfit(wheel.manifest, found)
                fitting += [wheel] if wheel else []
            except PrebuiltOpsError as error:
                misfits.append(error)
        return cls(fitting, here, misfits)

    def require_one(self) -> None:
        if not self.fitting:
            from . import refusals

            raise self.misfits[0] if self.misfits else refusals.no_wheel()

    def ops(self) -> list[Op]:
        """Return one version of each op that this DeepSpeed has a builder for."""
        found = {op.builder: op for wheel in self.fitting for op in self._known_ops(wheel)}
        return list(found.values())

    def served_ops(self) -> list[Op]:
        """Return those that DeepSpeed may count as installed, whatever the node."""
        return [
            op
            for wheel in self.fitting
            # An exact wheel's sources are read only for the ops that a job loads.
            for op in (
                self.versions_in(wheel) if wheel.manifest.target.is_portable else wheel.manifest.ops
            )
            if self._suits_torch(op)
        ]

    def choose(self, name: str, builder: str, stock: object = None) -> Choice:
        """``stock`` is the builder itself. Without it, DeepSpeed is imported if that is needed."""
        self.require_one()
        reasons = {}
        for wheel in self._best_first(name, builder):
            try:
                return self._choose_in(wheel, name, builder, stock)
            except RefusedError as reason:
                reasons[wheel] = reason
        from . import refusals, releases

        deepspeed = self.here.deepspeed
        told = [releases.explain(one, at.manifest, name, deepspeed) for at, one in reasons.items()]
        if name == "gds" and (limit := self._limit(name, "cuda")):
            told = [refusals.gds_beside_portable(limit)] if self._gds_would_clash() else told
        raise refusals.together(told, self.misfits)

    def why_left_to_deepspeed(self, name: str, accelerator: str) -> str:
        """Say why no wheel can ever serve an op that was refused, if DeepSpeed may compile it."""
        limit = self._limit(name, accelerator)
        return "" if name == "gds" and limit and self._gds_would_clash() else limit

    def as_asked_for(self, wheel: InstalledWheel, ask: builders.Ask) -> list[Op]:
        """Narrow ``versions_in`` as ``choose`` does, for builders that are in another Python."""
        found, deepspeed = [], self.here.deepspeed
        for _, versions in itertools.groupby(self.versions_in(wheel), lambda op: op.builder):
            with contextlib.suppress(RefusedError):
                found += builders.as_asked_for(wheel.manifest, list(versions), deepspeed, ask=ask)
        return found

    def versions_in(self, wheel: InstalledWheel) -> list[Op]:
        """Return those of a wheel's ops that it may serve to this DeepSpeed, on some node."""
        known = (op for op in self._known_ops(wheel) if self._may_serve(wheel, op.name))
        return [
            op
            for one in dict.fromkeys(op.builder for op in known)
            for op in self._unchanged(wheel, one)
        ]

    def shares(self) -> list[InstalledWheel]:
        """Return each wheel with the ops that a job takes from it, on a node that runs them."""
        shares: list[list[Op]] = [[] for _ in self.fitting]
        for op in self.ops():
            for wheel in self._best_first(op.name, op.builder):
                versions = self._unchanged(wheel, op.builder)
                if versions and self._may_serve(wheel, op.name):
                    shares[self.fitting.index(wheel)] += filter(self._suits_torch, versions)
                    break
        return [
            replace(wheel, manifest=replace(wheel.manifest, ops=ops))
            for wheel, ops in zip(self.fitting, shares)
        ]

    def _choose_in(self, wheel: InstalledWheel, name: str, builder: str, stock: object) -> Choice:
        manifest, versions = wheel.manifest, self._unchanged(wheel, builder)
        if not (versions and self._may_serve(wheel, name)):
            raise self._why_not_in(wheel, name, builder)
        versions = builders.as_asked_for(manifest, versions, self.here.deepspeed, stock)
        op = versions[0]
        if op.gpu_arch or op.cpu_jobs_only:
            from . import device_code, refusals

            if self.here.torch and not self._suits_torch(op):
                raise refusals.other_vendor(name, self.here.torch.cuda)
            op = device_code.for_this_node(manifest, versions, self.here.torch)
        instruction_set = wheel.best_instruction_set(op)
        if instruction_set is None:
            from . import refusals

            raise refusals.older_cpu(op, wheel.runnable[-1])
        wheel.check(op, instruction_set)
        return Choice(wheel, op, instruction_set)

    def _has_all_as_released(self, wheel: InstalledWheel, release: str) -> bool:
        manifest, deepspeed = wheel.manifest, self.here.deepspeed
        if (
            not deepspeed
            or deepspeed.builders != manifest.releases[release]["builders_fingerprint"]
        ):
            return False
        return all(op in self._unchanged(wheel, op.builder) for op in manifest.ops)

    def _suits_torch(self, op: Op) -> bool:
        """Another vendor's GPUs get neither CUDA code, nor an op that lacks its GPU half."""
        torch = self.here.torch
        return not ((op.gpu_arch or op.cpu_jobs_only) and torch and torch.flavour.is_other)

    def _limit(self, name: str, accelerator: str) -> str:
        from . import limits

        return limits.of(name, self.here, accelerator)

    def _gds_would_clash(self) -> bool:
        """It would pass torch's own tensors to the stand-in's. Only with CUDA does it compile."""
        if not (self.here.torch and self.here.torch.flavour.is_cuda):
            return False
        return any(
            wheel.manifest.target.is_portable
            and self._has(wheel, {"pin_memory"})
            and self._may_serve(wheel, "pin_memory")
            for wheel in self.fitting
        )

    def _why_not_in(self, wheel: InstalledWheel, name: str, builder: str) -> RefusedError:
        from . import refusals

        if self._unchanged(wheel, builder):
            return refusals.other_build(self._family_wheel is not None)
        versions = [op for op in wheel.manifest.ops if op.builder == builder]
        if path := sources.nearest_change(versions, wheel.manifest.target, self.here.deepspeed):
            return refusals.changed(name, path)
        return refusals.lacking(wheel.manifest, name, builder)

    def _best_first(self, name: str, builder: str) -> list[InstalledWheel]:
        """A sound op beats a faulty one. Then the code for this node's GPUs decides."""

        def rank(wheel: InstalledWheel) -> tuple[object, ...]:
            manifest = wheel.manifest
            code = [arch for op in manifest.ops if op.builder == builder for arch in op.gpu_arch]
            reach = (0, 0)
            if code:
                from . import device_code

                reach = device_code.reach(code, manifest.target.cuda)
            return not faults.of(manifest, name), reach

        if len(self.fitting) == 1:
            return list(self.fitting)
        return sorted(self.fitting, key=rank, reverse=True)

    def _find_unchanged(self, wheel: InstalledWheel, builder: str) -> list[Op]:
        """Return the versions of an op that were compiled from this DeepSpeed's files."""
        target, deepspeed = wheel.manifest.target, self.here.deepspeed
        release = deepspeed.version if deepspeed else ""
        failed = wheel.manifest.failed.get(release, ())  # Its own sources may be unchanged.
        versions = (op for op in wheel.manifest.ops if op.builder == builder)
        versions = (op for op in versions if op.name not in failed or release in op.releases)
        return [
            op for op in versions if not sources.changed_file(op, target, deepspeed, self._sha256)
        ]

    def _known_ops(self, wheel: InstalledWheel) -> list[Op]:
        """A release may move a builder and keep the op's sources, as 0.19.8 does for cpu_adam."""
        folder = self.here.deepspeed and self.here.deepspeed.folder
        if not (folder and wheel.manifest.target.is_portable):
            return wheel.manifest.ops
        ops = {op.builder: op for op in wheel.manifest.ops}.values()
        paths = (folder.joinpath("ops/op_builder", *op.builder.split(".")[:-1]) for op in ops)
        return [op for op, path in zip(ops, paths) if path.with_suffix(".py").exists()]

    def _may_serve(self, wheel: InstalledWheel, name: str) -> bool:
        if name not in FAMILY or not any(self._has(one, {"pin_memory"}) for one in self.fitting):
            return True
        return self._may_serve_family(wheel) and self._family_wheel in (None, wheel)

    @functools.cached_property
    def _family_wheel(self) -> InstalledWheel | None:
        allowed = filter(self._may_serve_family, self.fitting)
        return next((wheel for wheel in allowed if self._has(wheel, _CALL_PIN_MEMORY)), None)

    def _may_serve_family(self, wheel: InstalledWheel) -> bool:
        """DeepSpeed may compile gds against torch's own types, or have done so at its install."""
        folder = self.here.deepspeed and self.here.deepspeed.folder
        is_other_vendor = self.here.torch and self.here.torch.flavour.is_other  # It gets no gds.
        is_fallback = mode(self._site) == "fallback" and not is_other_vendor
        has_own = is_fallback or bool(folder and any(folder.glob("ops/gds/*.so")))
        return not (wheel.manifest.target.is_portable and has_own)

    def _has(self, wheel: InstalledWheel, names: set[str]) -> bool:
        named = {op.builder for op in wheel.manifest.ops if op.name in names}
        return any(self._unchanged(wheel, builder) for builder in named)
