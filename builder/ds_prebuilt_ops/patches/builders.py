"""Routes DeepSpeed's own op builders to the loader, as ``DS_PREBUILT_OPS`` says."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Callable

from ..errors import OpUnavailableError, PrebuiltOpsError, UsageError
from ..loading import MODES, mode
from ..loading.load import choose, op_for
from ..loading.load import load as load_prebuilt
from .installed_ops import CLAIMED, is_native

_BUILDER_PACKAGES = ("deepspeed.ops.op_builder.", "op_builder.")

_PROBE_EVERY_OP = ("deepspeed.git_version_info", "deepspeed.ops")
"""The modules that fill DeepSpeed's table of compatible ops."""

_warned: set[str] = set()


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
    if builder_name is None or mode() == "off":
        return None
    if mode() not in MODES:
        raise UsageError(f"DS_PREBUILT_OPS is {mode()!r}. Set it to one of: {', '.join(MODES)}.")
    try:
        return load_prebuilt(builder.name, builder_name, builder)
    except PrebuiltOpsError as error:
        if quietly:
            return None
        if mode() == "strict":
            raise OpUnavailableError(
                f"ds-prebuilt-ops cannot load {builder.name}. {error}\n"
                "To let DeepSpeed compile it instead, set DS_PREBUILT_OPS=fallback."
            ) from None
        if builder.name not in _warned:
            _warned.add(builder.name)
            logging.getLogger("ds_prebuilt_ops").warning(
                "ds-prebuilt-ops: DeepSpeed will compile %s. %s", builder.name, error
            )
        return None


def _is_compatible(builder: Any, *args: Any, **kwargs: Any) -> bool | _Deferred:
    """Answer from the manifest. DeepSpeed's own probes run the C compiler and nvcc."""
    if mode() != "off":
        why_not = _why_not(builder)
        if why_not is None:
            return True
        builder.error_log = why_not
        if mode() != "fallback":
            return is_native(builder.name)
    probe = functools.partial(type(builder).is_compatible, builder, *args, **kwargs)
    caller: Any = sys._getframe(1)
    if caller.f_code.co_name == "probe_is_compatible":  # Some releases ask through this.
        caller = caller.f_back
    if mode() == "fallback" and caller.f_globals.get("__name__") in _PROBE_EVERY_OP:
        return _Deferred(probe)
    answer: bool = probe()
    return answer


def _why_not(builder: Any) -> str | None:
    """Each import asks this of every op, so the advice is left to ``load``."""
    name = _builder_name(builder) or ""
    try:
        if op_for(name) is None:
            return f"The installed wheel of ds-prebuilt-ops lacks {builder.name}."
        choose(builder.name, name)
    except PrebuiltOpsError as error:
        return str(error)
    return None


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
