"""The rule for "this wheel fits this environment"."""

from __future__ import annotations

from dataclasses import dataclass

from .environment import DeepSpeed, Environment, Torch
from .flavour import Flavour
from .names import ANY, BINARY, PORTABLE, PORTABLE_PYTHON, PORTABLE_TORCH, numbers


@dataclass(frozen=True)
class Target:
    """What a wheel was built for. A field that is None is not known, and is not compared."""

    deepspeed: str
    python: str
    torch: str
    cuda: str
    arch: str
    glibc: str
    torch_git_version: str | None = None
    cxx11_abi: bool | None = None
    torch_fingerprint: str | None = None
    """Set when only that exact build of torch will do."""
    deepspeed_fingerprint: str | None = None
    deepspeed_is_release: bool = True
    torch_libraries: str | None = None
    """As ``Torch.libraries``. It is compared where torch is a private build."""
    deepspeed_builders: str | None = None
    """As ``DeepSpeed.builders``. Only a fork has it, which may differ in nothing else."""
    torch_version: str | None = None
    """A private torch's version in full, such as 2.10.0a0+b4e4ee8.nv25.12. It is only shown."""

    @property
    def flavour(self) -> Flavour:
        return Flavour(self.cuda)

    @property
    def is_portable(self) -> bool:
        return self.torch == ANY

    @property
    def kind(self) -> str:
        return "portable" if self.is_portable else "exact"

    @property
    def distribution(self) -> str:
        return PORTABLE if self.is_portable else BINARY

    @property
    def package(self) -> str:
        return self.distribution.replace("-", "_")

    @property
    def manifest_path(self) -> str:
        return f"{self.package}/manifest.json"

    @property
    def is_of_releases(self) -> bool:
        """Whether it is a matrix's ordinary cell, and not for a fork or a private torch."""
        return self.deepspeed_is_release and not self.torch_fingerprint


@dataclass(frozen=True)
class Difference:
    """One reason why a wheel does not fit."""

    what: str
    wheel: str
    here: str

    def __str__(self) -> str:
        return f"{self.what} is {self.here} here, but {self.wheel} in the wheel"


def differences(target: Target, environment: Environment) -> list[Difference]:
    """Return what keeps a wheel from fitting. A package that is not installed rules out nothing."""
    found = _unequal(
        ("the system", "linux", environment.system),
        ("the machine", target.arch, environment.machine),
        ("Python", None if target.is_portable else target.python, environment.python),
    )
    glibc = environment.glibc
    if environment.system == "linux" and numbers(glibc or "0") < numbers(target.glibc):
        found.append(Difference("glibc", f"{target.glibc} or newer", glibc or "missing"))
    if target.is_portable:  # DeepSpeed is judged op by op, by its sources.
        return found + _portable_differences(environment)
    if environment.torch:
        found += _torch_differences(target, environment.torch)
    if environment.deepspeed:
        found += _deepspeed_differences(target, environment.deepspeed)
    return found


def public(version: str) -> str:
    """Return a version without its local part."""
    return version.partition("+")[0]


def _portable_differences(environment: Environment) -> list[Difference]:
    found, python, torch = [], environment.python, environment.torch
    if not python.replace(".", "").isdigit() or numbers(python) < numbers(PORTABLE_PYTHON):
        found.append(Difference("Python", f"CPython {PORTABLE_PYTHON} or newer", python))
    if torch and numbers(torch.version) < numbers(PORTABLE_TORCH):
        found.append(Difference("torch", f"{PORTABLE_TORCH} or newer", torch.version))
    return found


def _torch_differences(target: Target, torch: Torch) -> list[Difference]:
    found = _unequal(
        ("torch", target.torch, public(torch.version)),
        ("torch's flavour", target.flavour.label, torch.flavour.label),
    )
    # PyTorch's own wheels of one release may differ between its index and PyPI.
    is_private = target.torch_fingerprint or torch.is_source_build
    libraries = target.torch_libraries if is_private else None
    # The finer differences follow from those above, and would only add noise to them.
    found = found or _unequal(
        ("torch's commit", _short(target.torch_git_version), _short(torch.git_version)),
        ("torch's C++ ABI", _abi(target.cxx11_abi), _abi(torch.cxx11_abi)),
        _fingerprints("torch's build", target.torch_fingerprint, torch),
        ("the hash of torch's libraries", libraries, libraries and torch.libraries),
    )
    # A vendor's version says more than any hash.
    return found and (_unequal(("torch", target.torch_version, torch.version)) or found)


def _deepspeed_differences(target: Target, deepspeed: DeepSpeed) -> list[Difference]:
    if target.deepspeed_is_release and deepspeed.version == target.deepspeed:
        return []
    if public(deepspeed.version) != target.deepspeed:
        return [Difference("DeepSpeed", target.deepspeed, deepspeed.version)]
    # A checkout or a fork fits when its ops have the sources that the wheel was built from.
    builders = _short(target.deepspeed_builders)
    return _unequal(
        _fingerprints(
            "the hash of DeepSpeed's op sources", target.deepspeed_fingerprint, deepspeed
        ),
        ("the hash of DeepSpeed's op builders", builders, builders and _short(deepspeed.builders)),
    )


def _fingerprints(
    what: str, wanted: str | None, package: Torch | DeepSpeed
) -> tuple[str, str | None, str | None]:
    if wanted is None:
        return what, None, None
    return what, wanted[:12], (package.fingerprint or "unknown")[: min(len(wanted), 12)]


def _unequal(*rows: tuple[str, str | None, str | None]) -> list[Difference]:
    return [
        Difference(what, wheel, here)
        for what, wheel, here in rows
        if wheel and here and wheel != here
    ]


def _short(digest: str | None) -> str | None:
    return digest and digest[:12]


def _abi(cxx11: bool | None) -> str | None:
    return None if cxx11 is None else ("C++11" if cxx11 else "pre-C++11")
