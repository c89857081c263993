"""The errors for a wheel that cannot serve an op, each with its fix.

They are imported only when one is raised, as every job pays for what the loader imports.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..errors import OpUnavailableError, PrebuiltOpsError, RefusedError
from ..spec import advice, environment
from ..spec.fit import Difference
from ..spec.manifest import Manifest, Op
from ..spec.names import BUILD_COMMAND, PERSONAL, REPAIR_COMMAND
from ..spec.project import repair_command
from .gpu import Gpu

NO_WHEEL = "the loader is installed, but no wheel of ops"


def no_wheel() -> OpUnavailableError:
    if limit := advice.platform_limit(environment.current()):
        return OpUnavailableError(f"{limit} {advice.STEPS_ASIDE}")
    return OpUnavailableError(f"{NO_WHEEL.capitalize()}. Get one that fits: {advice.for_a_wheel()}")


def damaged(error: Exception | str) -> RefusedError:
    cause = f"A file of the wheel does not load: {error}"
    return RefusedError("files", cause, repair_command(), "Install it again: ")


def misfit(manifest: Manifest, found: list[Difference]) -> OpUnavailableError:
    fix = f"Install the one that fits: {repair_command()}"
    stray = advice.for_stray_torch(environment.current())
    if stray and any("torch" in one.what for one in found):
        fix = f"But {stray[0]}. Run: {stray[1]}"
    elif "sources" in found[0].what:
        fix = f"Build one from these sources: {BUILD_COMMAND}"
    elif repair_command() == REPAIR_COMMAND:
        fix += "\n(add --index-url URL unless your installer's settings name the index)"
        fix += f"\nOr, with no index, build it: {BUILD_COMMAND}"
    if is_only_for_other_deepspeed(manifest, found):
        fix += f"\n{advice.to_go_back(manifest.target.deepspeed)}"
    listed = "".join(f"\n  - {difference}" for difference in found)
    return OpUnavailableError(
        f"{_name(manifest)} was built for another environment:{listed}\n{fix}"
    )


def is_only_for_other_deepspeed(manifest: Manifest, found: list[Difference]) -> bool:
    return manifest.target.deepspeed_is_release and [one.what for one in found] == ["DeepSpeed"]


def lacking(manifest: Manifest, name: str, builder: str) -> RefusedError:
    if name in manifest.omitted:
        why = f"It was left out: {manifest.omitted[name]}."
    elif any(op.name == name for op in manifest.ops):
        why = f"It has that op, but not for the builder {builder}."
    else:
        why = f"It holds: {', '.join(sorted({op.name for op in manifest.ops}))}."
    is_hopeless = name in manifest.omitted and not manifest.target.is_portable
    fix = "" if is_hopeless else advice.for_more(manifest, "ops", name)
    return RefusedError("lacking", f"{_name(manifest)} lacks {name}. {why}", fix)


def lacking_for_release(manifest: Manifest, name: str, release: str) -> RefusedError:
    cause = f"{_name(manifest)} lacks {name} for DeepSpeed {release}."
    return RefusedError("lacking", cause, advice.for_more(manifest, "ops", name))


def failed(manifest: Manifest, name: str, release: str) -> RefusedError:
    """The matrix has the op already, so only an exact wheel can help."""
    from ..spec.urls import printable_text

    cause = (
        f"{_name(manifest)} lacks {name} for DeepSpeed {release}. The factory had to leave it "
        f"out: {printable_text(manifest.failed[release][name]).rstrip('.')}."
    )
    return RefusedError("failed", cause, f"{BUILD_COMMAND} --ops {name}", "Try to build it here: ")


def changed(name: str, path: Path) -> RefusedError:
    cause = f"{path} is not the file that the wheel's {name} was compiled from."
    error = RefusedError("sources", cause, BUILD_COMMAND, "Build it from your sources: ")
    error.brief = f"{path} is new or changed"
    return error


def other_flags(op: Op, flags: Sequence[str]) -> RefusedError:
    """The words of both have the form that ``builder_flags.of`` gives."""

    def lacked_by(these: Sequence[str], those: Sequence[str]) -> str:
        extra = (word.partition(":")[2] for word in those if word not in these)
        return " ".join(dict.fromkeys(extra))

    cause = f"The builder of {op.name} asks for other flags or files than the wheel was built with."
    if op.arguments and (added := lacked_by(op.arguments, flags)):
        cause += f" It adds: {added}"
    elif op.arguments and (dropped := lacked_by(flags, op.arguments)):
        cause += f" It leaves out: {dropped}"
    return RefusedError("sources", cause, BUILD_COMMAND, "Build it as yours asks: ")


def failing_builder(name: str, error: BaseException) -> RefusedError:
    cause = f"The builder of {name} cannot be asked for its flags: {type(error).__name__}: {error}"
    return RefusedError("sources", cause, BUILD_COMMAND, "Correct that, or build it: ")


def other_build(is_in_other_wheel: bool) -> RefusedError:
    cause = "async_io, gds and pin_memory have to come from one build, and "
    if is_in_other_wheel:
        cause += "the other wheel's is used."
    else:
        cause += "this DeepSpeed may compile a gds of its own, which the portable wheel lacks."
    return RefusedError("family", cause, f"{BUILD_COMMAND} --exact", "Run: ")


def gds_beside_portable(limit: str) -> RefusedError:
    cause = f"{limit} One that DeepSpeed compiles cannot use the portable wheel's pin_memory."
    return RefusedError("family", cause)


def older_cpu(op: Op, best: str) -> RefusedError:
    cause = f"{op.name} needs a CPU with {' or '.join(op.files)}, and this one has only {best}."
    return RefusedError("cpu", cause, "Run the job on such a node.")


def other_vendor(name: str, flavour: str) -> RefusedError:
    return RefusedError("gpu", f"{name} was built for CUDA, and torch is for {flavour}.", "")


def no_gpu_half(name: str) -> RefusedError:
    cause = (
        f"This {name} was built without nvcc, so it would skip the update of half-precision "
        'parameters on a GPU. It serves only jobs with no GPU in sight (CUDA_VISIBLE_DEVICES="").'
    )
    return RefusedError("gpu", cause, "For GPU jobs, use DeepSpeed 0.14.3 or newer.")


def old_driver(manifest: Manifest, gpu: Gpu, needed: str) -> RefusedError:
    cause = (
        f"The wheel's GPU ops need an NVIDIA driver for CUDA {needed} or newer. This node's is for "
        f"CUDA {gpu.driver}."
    )
    fix = "Update the driver."
    if gpu.has_driver_for(manifest.target.cuda):  # Only its PTX is too new.
        fix += f" Or get machine code for {gpu}. {advice.for_more(manifest, 'gpu_arch', gpu.arch)}"
    return RefusedError("gpu", cause, fix)


def other_gpu(manifest: Manifest, op: Op, gpu: Gpu) -> RefusedError:
    cause = (
        f"The wheel has neither machine code nor PTX for {gpu}. It was built for "
        f"{', '.join(op.gpu_arch)}."
    )
    return RefusedError("gpu", cause, advice.for_more(manifest, "gpu_arch", gpu.arch))


def mixed_gpus(versions: Sequence[Op], gpus: Sequence[Gpu]) -> RefusedError:
    cause = (
        f"No one build of {versions[0].name} runs on {' and '.join(sorted(set(map(str, gpus))))}. "
        f"There is one for each of: {'; '.join(', '.join(op.gpu_arch) for op in versions)}."
    )
    fix = "Choose GPUs of one such kind with CUDA_VISIBLE_DEVICES, or build a wheel for them."
    return RefusedError("gpu", cause, fix)


def together(reasons: Sequence[RefusedError], misfits: Sequence[PrebuiltOpsError]) -> RefusedError:
    """Give each installed wheel's reason. One that has the op says more than one that lacks it."""
    telling = [reason for reason in reasons if reason.topic != "lacking"] or reasons[:1]
    error = telling[0]
    error.args = ("\n".join(dict.fromkeys(map(str, [*misfits, *telling]))),)
    return error


def for_faulty(manifest: Manifest) -> str:
    """Return what replaces a wheel that is known to be faulty."""
    if manifest.revision == PERSONAL or repair_command() == BUILD_COMMAND:
        return BUILD_COMMAND
    return f"{repair_command()}, once the index has a new revision"


def _name(manifest: Manifest) -> str:
    return f"The {manifest.target.kind} wheel, version {manifest.version},"
