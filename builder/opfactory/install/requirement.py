"""The ops that an environment is to have, which of them some wheels lack, and their cells."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from .. import __version__, matrix
from ..blueprint import resolve
from ..cell import Cell, ExactCell, InstalledTorch, PortableCell
from ..ds_prebuilt_ops.loading import gpu, sources
from ..ds_prebuilt_ops.loading.choice import FAMILY, Wheels
from ..ds_prebuilt_ops.loading.installed import InstalledWheel
from ..ds_prebuilt_ops.spec.fit import differences, public
from ..ds_prebuilt_ops.spec.flavour import CPU
from ..ds_prebuilt_ops.spec.manifest import Manifest, Op
from ..ds_prebuilt_ops.spec.names import PERSONAL, numbers
from ..errors import FactoryError, InputError
from ..existing import Existing
from ..index import changes
from ..job import Job
from ..matrix import exact, spelling
from ..provision import builders, existing
from .offers import Offers
from .present import Present

_Cell = TypeVar("_Cell", ExactCell, PortableCell)


@dataclass(frozen=True)
class Options:
    """Those of the command."""

    ops: Sequence[str] = ()
    gpu_arch: Sequence[str] = ()
    index_url: str | None = None
    rebuild: bool = False
    exact: bool = False
    revision: int | None = None
    wheelhouse: Path | None = None
    deepspeed: str | None = None
    """The release to install where there is none."""


class WheelRequirement:
    """What the options ask for, and the ops and GPUs of the wheels that are ``present``."""

    def __init__(
        self,
        job: Job,
        found: Existing,
        options: Options,
        present: dict[str, Present],
        offers: Offers,
    ) -> None:
        self.job, self.found, self.options, self.present = job, found, options, present
        self.kinds = ["exact"] if options.exact else ["exact", "portable"]
        self._release = public(found.deepspeed.version)
        self._gpu_arch = list(options.gpu_arch or {device.arch for device in gpu.candidates()})
        try:
            words = spelling.settings(options.gpu_arch, options.ops, 1, job.recipes)["ops"]
        except ValueError as error:
            raise InputError(f"cannot build for this environment: {error}") from error
        kept = self.ops_in(present[kind].manifest for kind in self.kinds if kind in present)
        self._named = {word for word in words if word not in job.recipes.op_sets}
        self._words = [*words, *sorted(kept - job.recipes.ops_named_by(words))]
        unserved = sorted(name for name in self._named if self._is_for_other_gpus(name))
        if unserved:
            raise InputError(
                f"--ops: torch is for {found.torch.cuda}, for which {', '.join(unserved)} cannot "
                "be prebuilt. Leave that out: the loader lets DeepSpeed compile it."
            )
        self.ops = self._named | set(filter(self._has, job.recipes.ops_named_by(self._words)))
        if not self.ops:
            raise InputError(f"--ops: this DeepSpeed and torch have none of {', '.join(words)}.")
        teams = [one.manifest for one in offers.chosen if one.manifest.target.kind == "exact"]
        is_teams_choice = any(map(self.fits, teams)) and not (options.ops or options.rebuild)
        self.optional = self.ops - kept - self.ops_in(teams) if is_teams_choice else set()
        """Unless ops are named, none is built that the team has left out of its exact wheel, or
        that a set has gained since the team built its portable one."""
        for wheel in (one.manifest for one in offers.chosen if not options.ops):
            if wheel.target.is_portable and {*words, "all"} & {*wheel.inputs.get("sets", ())}:
                self.optional |= self.ops - kept - {*wheel.inputs["ops"], *wheel.omitted}

    def ops_in(self, manifests: Iterable[Manifest]) -> set[str]:
        return {op.name for manifest in manifests for op in manifest.ops if self._has(op.name)}

    def missing(self, manifests: Sequence[Manifest]) -> set[str]:
        return self.lacking(manifests) - self.optional

    def lacking(self, manifests: Sequence[Manifest]) -> set[str]:
        """Name the ops that a job could not load from these wheels, or only with a known fault."""
        wheels = [InstalledWheel(Path(), manifest) for manifest in manifests if self.fits(manifest)]
        together = Wheels(wheels, self.found.environment, site=str(self.found.loader_site))
        lacking = set(self.ops)
        for wheel in wheels:
            manifest = wheel.manifest
            asked_for = together.as_asked_for(wheel, self._flags_of)
            usable = (op for op in asked_for if self._runs(op, manifest))
            lacking -= {op.name for op in usable if not self._is_faulty(op, manifest)}
            if not manifest.target.is_portable:  # Its builders refused those, and would again.
                lacking -= manifest.omitted.keys() - self._named
        return lacking

    def fits(self, manifest: Manifest) -> bool:
        is_misfit = sources.wheel_differences(manifest, self.found.environment)
        is_too_narrow = self.options.wheelhouse and len(manifest.pythons) == 1
        return not (is_misfit or is_too_narrow) and self._has_its_torch(manifest)

    def changes_since(self, manifest: Manifest) -> list[str]:
        """Say what would be different, if a wheel that was built here were built again now."""
        target = manifest.target
        if manifest.inputs.get("forks"):  # Its ops are judged by their sources and flags alone.
            return [] if manifest.inputs["factory"] == __version__ else ["opfactory has changed"]
        try:
            cell: Cell | None = self.portable_cell
            if not target.is_portable:
                origin = InstalledTorch(self.found, bool(target.torch_fingerprint))
                cell = replace(self._exact_cell, torch_origin=origin)
            if cell is None:
                return []
            ops, gpu_arch = tuple(manifest.inputs.get("ops", ())), tuple(manifest.gpu_arch)
            now = resolve(self.job, replace(cell, cuda=target.cuda, ops=ops, gpu_arch=gpu_arch))
        except FactoryError as error:
            return [str(error)]
        # Which release's name a version of an op came under makes no difference.
        compared = {key: value for key, value in now.inputs.items() if key != "deepspeed"}
        return changes.between(manifest.inputs, compared)

    @cached_property
    def portable_cell(self) -> PortableCell | None:
        """It has all of the ops that a portable wheel can."""
        flavour, recipes = self.found.torch.flavour, self.job.recipes
        if self.options.exact:
            return None
        gpu_arch = self.gpus_for("portable")
        cell = matrix.lone_portable_cell(
            self._release, gpu_arch, self._words, flavour.is_cuda, recipes
        )
        if cell is None or differences(
            cell.target(recipes.toolchain.glibc), self.found.environment
        ):
            return None
        return replace(cell, verified_in=self.found, is_only_there=not self.options.wheelhouse)

    def narrowed(self, cell: PortableCell, ops: Collection[str]) -> PortableCell:
        """It has these ops, and those that must come from the same build."""
        few = _with_only(cell, ops)
        recipes = (self.job.recipes.ops.ops[name] for name in few.ops)
        if any(recipe.has_device_code(self._release) for recipe in recipes):
            return few
        return replace(few, cuda=CPU, gpu_arch=())

    def portable_ops(self) -> set[str]:
        cell = self.portable_cell
        if cell is None:
            return set()
        offered = matrix.portable_ops_of(
            self._release, cell.ops, self.job.recipes, cell.flavour.is_cuda
        )
        return {name for name in cell.ops if name in offered.get(self._accelerator(name) or "", ())}

    def exact_cell(self, ops: Collection[str]) -> ExactCell:
        """It has these ops, and those that must come from the same build."""
        return _with_only(self._exact_cell, ops)

    @cached_property
    def _exact_cell(self) -> ExactCell:
        """For only some of torch's GPU architectures, it gives a personal wheel."""
        found, recipes = self.found, self.job.recipes
        existing.check_exact(found, recipes, str(found.executable))
        axes = existing.axes(found)
        known = recipes.torch_releases.get(axes["torch"])
        is_listed = known is not None and axes["cuda"] in known.flavours(axes["arch"]).cuda
        every = ["auto"] if found.has_released_torch and is_listed else found.gpu_arch
        words = self.gpus_for("exact") or ["auto"]
        wanted = [name for word in words for name in (every if word == "auto" else [word])]
        whole, cell = (
            matrix.lone_cell(axes, one, self._words, 1, recipes) for one in (every, wanted)
        )
        return whole if cell == whole else replace(cell, revision=PERSONAL)

    def gpus_for(self, kind: str) -> list[str]:
        old = self.present[kind].manifest if kind in self.present else None
        is_kept = old and (kind == "exact" or old.revision == PERSONAL)
        return [*self._gpu_arch, *(old.gpu_arch if old and is_kept else ())]

    def _flags_of(self, builder: str) -> list[str]:
        flags = self._answers.get(builder, "DeepSpeed does not offer it")
        if isinstance(flags, str):
            raise FactoryError(flags)
        return flags

    @cached_property
    def _answers(self) -> builders.Answers:
        self.job.progress("asking this DeepSpeed's op builders for their flags")
        return builders.ask(self.job, self.found)

    def _runs(self, op: Op, manifest: Manifest) -> bool:
        """With no GPU named or in sight, a team's wheel will do for whichever it has."""
        if self._accelerator(op.name) not in (None, *op.accelerators):
            return False
        kind = manifest.target.kind
        if not (op.gpu_arch and (self.gpus_for(kind) or manifest.revision == PERSONAL)):
            return True
        cell = self._exact_cell if kind == "exact" else self.portable_cell
        gpus = (
            gpu.Gpu("", (numbers(one)[0], numbers(one)[1]))
            for one in (cell.gpu_arch if cell else ())
        )
        return all(
            gpu.has_machine_code(manifest.gpu_arch, one, manifest.target.cuda) for one in gpus
        )

    def _is_faulty(self, op: Op, manifest: Manifest) -> bool:
        is_asked_for = manifest.revision == self.options.revision
        faults = self.job.recipes.faults_of(manifest.target, [op.name], manifest.inputs)
        return bool(faults) and not is_asked_for

    def _has_its_torch(self, manifest: Manifest) -> bool:
        """The loader cannot afford to read all of torch's libraries and headers. Here they are."""
        found, target = self.found, manifest.target
        if target.torch_fingerprint:
            return manifest.inputs.get("torch") in (None, found.torch_sha256[:12])
        return target.is_portable or found.has_released_torch or not found.torch.is_release

    def _has(self, name: str) -> bool:
        """Whether this stack has an op, as far as the recipes know."""
        axes, recipes = existing.axes(self.found), self.job.recipes
        if self.found.torch.flavour.is_other:
            fix = recipes.fix(name, self._release, axes | {"cuda": CPU})
            return bool(self._on_the_host(name)) and not fix.unavailable
        return not exact.why_omitted(name, self._release, axes, recipes)

    def _on_the_host(self, name: str) -> list[str]:
        """Name the accelerators whose version of an op is portable, and has no GPU code."""
        offered = matrix.portable_ops_of(self._release, [name], self.job.recipes)
        return [one for one in ("cuda", "cpu") if one in offered]

    def _is_for_other_gpus(self, name: str) -> bool:
        is_known = name in self.job.recipes.ops.ops
        return self.found.torch.flavour.is_other and is_known and not self._has(name)

    def _accelerator(self, name: str) -> str | None:
        """Name the one whose version of an op jobs here load. Only a fork knows that of its own."""
        if self.found.torch.flavour.is_other:  # ROCm's jobs use the CUDA accelerator's builders.
            return next(iter(self._on_the_host(name)), None)
        recipe, usable = self.job.recipes.ops.ops.get(name), self.found.torch.flavour.accelerators
        offering = (one for one in usable if recipe and one in recipe.accelerators(self._release))
        return next(offering, usable[0] if recipe else None)


def _with_only(whole: _Cell, ops: Collection[str]) -> _Cell:
    wanted = {*ops, *(FAMILY if FAMILY.intersection(ops) else ())}

    def among(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name in wanted)

    return replace(whole, ops=among(whole.ops), named_ops=among(whole.named_ops))
