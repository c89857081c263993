"""Whether this DeepSpeed's builder asks for an op as a wheel has it."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from typing import Any, Callable

from ..spec.environment import DeepSpeed
from ..spec.manifest import Manifest, Op

_DEFINED_IN = ("op_builder", "ds_prebuilt_ops")

Ask = Callable[[str], list[str]]
"""Returns the flags of the builder that has this name in a manifest."""


def as_asked_for(
    manifest: Manifest,
    versions: list[Op],
    deepspeed: DeepSpeed | None,
    stock: Any = None,
    ask: Ask | None = None,
) -> list[Op]:
    """Return the versions of one op that are what its builder asks for, or raise.

    A builder that is the very one which the wheel was built with need not be asked.
    """
    if deepspeed is None or deepspeed.folder is None:
        return versions
    known = [op for op in versions if _is_from(deepspeed, manifest, op)]
    if known and not (stock and any(_replaced_methods(stock))):
        return known
    from ..spec import builder_flags, stock_flags
    from . import refusals

    try:
        builder = versions[0].builder
        flags = ask(builder) if ask else builder_flags.of(stock or named(builder))
    except Exception as error:  # A fork's builder may do anything.
        raise refusals.failing_builder(versions[0].name, error) from error
    asked = [
        op
        for op in versions
        if (flags == op.arguments if op.arguments else stock_flags.are(flags, manifest, op))
    ]
    if not asked:
        raise refusals.other_flags((known or versions)[-1], flags)
    return asked


def named(builder: str) -> Any:
    """Make one of DeepSpeed's builders, from its name in a manifest."""
    module, _, name = builder.rpartition(".")
    return getattr(importlib.import_module(f"deepspeed.ops.op_builder.{module}"), name)()


def _is_from(deepspeed: DeepSpeed, manifest: Manifest, op: Op) -> bool:
    known = [manifest.releases[release]["builders_fingerprint"] for release in op.releases]
    known += filter(None, [manifest.builders_fingerprint])
    return not known or deepspeed.builders in known  # The first wheels have no such hash.


def _replaced_methods(stock: Any) -> Iterator[str]:
    """A script can also change a builder as it runs."""
    for owner in (stock, *type(stock).__mro__):
        for name, value in vars(owner).items():
            code = getattr(value, "__code__", None)
            if code and not any(place in code.co_filename for place in _DEFINED_IN):
                yield name
