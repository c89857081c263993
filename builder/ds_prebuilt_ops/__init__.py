"""Serves prebuilt DeepSpeed ops, so that nothing compiles at run time.

This file is the start-up hook: it waits for DeepSpeed's and Triton's modules, and patches them.
A .pth file runs it in every Python of the environment, so it imports only ``sys``.
The factory carries this package as ``opfactory.ds_prebuilt_ops``, so its imports are all relative.
"""

import sys

__version__ = "0.4.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _Finder:
    is_from_startup = False
    unchecked_bytes = 0
    """What the package's modules should add up to, until that has been checked."""
    is_whole = True

    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        may_concern = name in {"deepspeed", "triton.backends"} or (
            name.startswith(("deepspeed.", "op_builder.")) and "deepspeed" in sys.modules
        )
        if not may_concern or not is_whole():
            return None
        from . import patches

        if not patches.for_module(name) or name in self._finding:
            return None
        from importlib.util import find_spec

        self._finding.add(name)
        try:
            spec = find_spec(name)
        finally:
            self._finding.discard(name)
        if spec is not None and spec.loader is not None:
            spec.loader = patches.PatchingLoader(spec.loader)  # type: ignore[assignment]
        return spec


def is_hooked() -> bool:
    """Whether Python ran the hook as it started, so that a job needs no import of its own."""
    return _Finder.is_from_startup


def is_whole() -> bool:
    """Whether no module is missing or cut short, as an interrupted install would leave one.

    If one is, DeepSpeed is left as it is.
    """
    if _Finder.unchecked_bytes:
        import os

        paths = (f"{at}/{name}" for at, _, names in os.walk(__path__[0]) for name in names)
        found = sum(os.path.getsize(path) for path in paths if path.endswith(".py"))
        _Finder.is_whole, _Finder.unchecked_bytes = found >= _Finder.unchecked_bytes, 0
        if not _Finder.is_whole:
            print(
                f"ds-prebuilt-ops: {__path__[0]} is incomplete, so DeepSpeed will compile its ops. "
                "Run the command that installed it again.",
                file=sys.stderr,
            )
    return _Finder.is_whole


def hook(module_bytes: int = 0) -> None:
    _Finder.is_from_startup, _Finder.unchecked_bytes = True, module_bytes
    _attach()


def _attach() -> None:
    # site reads a virtual environment's .pth files twice.
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Finder())
    if ("deepspeed" in sys.modules or "triton" in sys.modules) and is_whole():
        from . import patches

        patches.catch_up()


# Importing it is enough, as in a notebook that was started before the install.
if __name__ == "ds_prebuilt_ops":
    _attach()
