"""Frozen dataclasses that take half as long to define, for the modules that every job imports.

``dataclass`` compiles six methods for each class. Three of them can be the same for all.
"""

from __future__ import annotations

import dataclasses
import operator
from typing import TYPE_CHECKING, Any, TypeVar

_T = TypeVar("_T")


def _equals(self: Any, other: Any) -> Any:
    if type(other) is not type(self):
        return NotImplemented
    return self._values(self) == other._values(other)


def _hash(self: Any) -> int:
    return hash(self._values(self))


def _repr(self: Any) -> str:
    members = (f"{name}={getattr(self, name)!r}" for name in self.__dataclass_fields__)
    return f"{type(self).__qualname__}({', '.join(members)})"


if TYPE_CHECKING:
    from typing_extensions import dataclass_transform

    @dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
    def frozen(kind: type[_T]) -> type[_T]: ...

else:

    def frozen(kind):
        kind.__eq__, kind.__hash__, kind.__repr__ = _equals, _hash, _repr
        kind._values = operator.attrgetter(*kind.__annotations__)
        return dataclasses.dataclass(kind, frozen=True, eq=False, repr=False)
