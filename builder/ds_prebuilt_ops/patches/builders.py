"""Routes DeepSpeed's own op builders to the loader, as the mode says."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Callable

from ..errors import OpUnavailableError, PrebuiltOpsError
from ..loading import MODES, mode, say_once
from ..loading.load import LOCK, wheels
from ..loading.load import load as load_prebuilt
from .installed_ops import CLAIMED, accelerator, is_native

_BUILDER_PACKAGES = ("deepspeed.ops.op_builder.", "op_builder.")

_PROBE_EVERY_OP = ("deepspeed.git_version_info", "deepspeed.ops")
"""The modules that fill DeepSpeed's table of compatible ops."""
_REPORT = "deepspeed.env_report"
_IS_ASKED = "is_asked_for_its_flags"
"""As in spec/builder_flags.py, which few jobs import."""


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    yield
    base = getattr(module, "OpBuilder", None)
    if hasattr(base, "load") and hasattr(base, "jit_load") and _is_deepspeeds(module.__name__):
        _patch_builders(base)


def _patch_builders(base: Any) -> None:
    stock_init, stock_load, stock_jit_load = base.__init__, base.load, base.jit_load

    @functools.wraps(stock_init)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        stock_init(self, *args, **kwargs)
        if _builder_name(self):
            # On the instance, it comes before every subclass's override.
            self.is_compatible = functools.partial(_is_compatible, self)

    # Subclasses that override load() end up here, so what they add to it still happens.
    @functools.wraps(stock_load)
    def load(self: Any, *args: Any, **kwargs: Any) -> Any:
        module = _serve(self, quietly=is_native(self.name))
        if module is not None:
            return module
        if self.name in CLAIMED:
            # The stock load() would believe the claim, and import a file that DeepSpeed lacks.
            cached = getattr(base, "_loaded_ops", {}).get(self.name)
            return cached or self.jit_load(*args, **kwargs)
        return stock_load(self, *args, **kwargs)

    @functools.wraps(stock_jit_load)
    def jit_load(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _serve(self) or stock_jit_load(self, *args, **kwargs)

    base.__init__, base.load, base.jit_load = init, load, jit_load


def _serve(builder: Any, *, quietly: bool = False) -> ModuleType | None:
    """Return the prebuilt op, or None to leave the builder to DeepSpeed."""
    builder_name = _builder_name(builder)
    if builder_name is None or mode() == "off" or _IS_ASKED in vars(builder):
        return None
    if mode() not in MODES:
        from ..loading import modes

        modes.check()
    if _is_for_other_accelerator():
        _steps_aside(builder.name, quietly=quietly)
        return None
    try:
        return load_prebuilt(builder.name, builder_name, builder)
    except PrebuiltOpsError as error:
        if quietly or _steps_aside(builder.name):
            return None
        if mode() == "strict":
            from ..loading import modes

            raise OpUnavailableError(
                f"ds-prebuilt-ops cannot load {builder.name}. {error}\n"
                f"To let DeepSpeed compile it instead, {modes.step_to_fallback()}"
            ) from None
        say_once(f"DeepSpeed will compile {builder.name}. {error}", on_each_rank=True)
        return None


def _is_for_other_accelerator() -> bool:
    """It gets no op at all: its own async_io, for one, would not work with our pin_memory."""
    return accelerator() not in ("cpu", "cuda")


def _steps_aside(name: str, *, quietly: bool = False) -> bool:
    """Whether a refused op is one that no wheel can serve. The job is told so once."""
    with LOCK:
        limit = wheels().why_left_to_deepspeed(name, accelerator())
    if limit and not quietly:
        from ..spec.advice import STEPS_ASIDE

        say_once(f"{limit} {STEPS_ASIDE}")
    return bool(limit)


def _is_compatible(builder: Any, *args: Any, **kwargs: Any) -> bool | _Deferred:
    """Answer as ``load`` would. DeepSpeed's own probes run the C compiler and nvcc."""
    caller: Any = sys._getframe(1)
    if caller.f_code.co_name == "probe_is_compatible":  # Some releases ask through this.
        caller = caller.f_back
    asker = caller.f_globals.get("__name__")

    def answer() -> bool:
        is_probe = asker in (*_PROBE_EVERY_OP, _REPORT)
        if mode() != "off" and _is_for_other_accelerator():
            # Some of its builders have a load() of their own, and come only this way.
            _steps_aside(builder.name, quietly=is_probe)
        elif mode() != "off":
            why_not = _why_not(builder)
            if why_not is None or is_native(builder.name):
                return True
            if not _steps_aside(builder.name, quietly=is_probe):
                builder.error_log = str(why_not)
                if mode() != "fallback":
                    _tell(builder.name, why_not, asker)
                    return False
        return bool(type(builder).is_compatible(builder, *args, **kwargs))

    return _Deferred(answer) if asker in _PROBE_EVERY_OP and mode() != "off" else answer()


def _why_not(builder: Any) -> PrebuiltOpsError | None:
    try:
        with LOCK:
            wheels().choose(builder.name, _builder_name(builder) or "", builder)
    except PrebuiltOpsError as error:
        return error
    return None


def _tell(name: str, why_not: PrebuiltOpsError, asker: str) -> None:
    """After a no, DeepSpeed goes on without the op, or blames something else."""
    topic = getattr(why_not, "topic", "")
    is_in_its_report = asker == _REPORT and topic == "lacking"
    if name != "deepspeed_not_implemented" and not is_in_its_report:
        # With no wheel that fits, the reason is the same for every op.
        refused = f"{name} is" if topic else "its ops are"
        say_once(
            f"DeepSpeed is told that {refused} not available. {why_not}",
            on_each_rank=topic == "gpu",
        )


class _Deferred:
    """An entry of that table, which is probed only if something reads it."""

    def __init__(self, probe: Callable[[], object]) -> None:
        self._probe = probe

    @functools.cached_property
    def _answer(self) -> bool:
        try:
            return bool(self._probe())
        except Exception:  # Some probes crash where there is no nvcc.
            return False

    def __bool__(self) -> bool:
        return self._answer

    def __eq__(self, other: object) -> bool:
        return other == self._answer

    def __repr__(self) -> str:
        return repr(self._answer)


def _builder_name(builder: Any) -> str | None:
    """Name one of DeepSpeed's own builders as the manifest does; None for anyone else's."""
    kind = type(builder)
    if not _is_deepspeeds(kind.__module__):
        return None
    return f"{kind.__module__.partition('op_builder.')[2]}.{kind.__name__}"


@functools.cache
def _is_deepspeeds(module_name: str) -> bool:
    installed, checkout = _BUILDER_PACKAGES
    if not module_name.startswith(checkout):
        return module_name.startswith(installed)
    # Other projects have an op_builder package too. DeepSpeed's is linked into its own tree.
    try:
        own = os.path.join(sys.modules["deepspeed"].__path__[0], "ops", "op_builder")
        return os.path.samefile(own, sys.modules["op_builder"].__path__[0])
    except (KeyError, OSError):
        return False
