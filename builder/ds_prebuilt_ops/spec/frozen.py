"""Frozen dataclasses that are quick to define, for the modules that every job imports.

``dataclass`` compiles six methods for each class, which took a quarter of an op's first load.
Here it only collects the fields, and all classes share the same six.
"""

from __future__ import annotations

import dataclasses
import operator
from dataclasses import MISSING
from typing import TYPE_CHECKING, Any


def _init(self: Any, /, *values: Any, **named: Any) -> None:
    given = {**dict(zip(self._defaults, values)), **named} if values else named
    members = {**self._defaults, **given}
    if len(given) < len(values) + len(named) or len(members) > len(self._defaults):
        names = ", ".join(self._defaults)
        raise TypeError(f"{type(self).__name__} takes only these, each once: {names}")
    for member in self._without_default:
        if member.name not in given:
            if member.default_factory is MISSING:
                raise TypeError(f"{type(self).__name__} lacks {member.name!r}")
            members[member.name] = member.default_factory()
    vars(self).update(members)


def _equals(self: Any, other: Any) -> Any:
    if type(other) is not type(self):
        return NotImplemented
    return self._values(self) == other._values(other)


def _hash(self: Any) -> int:
    return hash(self._values(self))


def _repr(self: Any) -> str:
    members = (f"{name}={getattr(self, name)!r}" for name in self._defaults)
    return f"{type(self).__qualname__}({', '.join(members)})"


def _refuse(self: Any, name: str, value: Any = None) -> None:
    raise dataclasses.FrozenInstanceError(f"cannot change field {name!r}")


if TYPE_CHECKING:
    from typing import TypeVar

    from typing_extensions import dataclass_transform

    _T = TypeVar("_T")

    @dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
    def frozen(kind: type[_T]) -> type[_T]: ...

else:

    def frozen(kind):
        members = dataclasses.fields(dataclasses.dataclass(kind, init=False, eq=False, repr=False))
        kind.__dataclass_params__.frozen = True  # A frozen subclass asks.
        kind._defaults = {member.name: member.default for member in members}
        kind._without_default = [member for member in members if member.default is MISSING]
        kind._values = operator.attrgetter(*kind._defaults)
        kind.__init__, kind.__eq__, kind.__hash__, kind.__repr__ = _init, _equals, _hash, _repr
        kind.__setattr__ = kind.__delattr__ = _refuse
        return kind
