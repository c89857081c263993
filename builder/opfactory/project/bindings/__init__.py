"""What ops are compiled against: torch itself, or the stand-in for it."""

from .interface import Binding
from .libtorch import Libtorch
from .stand_in import StandIn

BINDINGS: dict[str, Binding] = {"libtorch": Libtorch(), "stand-in": StandIn()}

__all__ = ["BINDINGS", "Binding"]
