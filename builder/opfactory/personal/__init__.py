"""``opfactory install``: gives one environment its ops, with no matrix and no index of its own."""

from .flow import Outcome, install
from .target import active_environment

__all__ = ["Outcome", "active_environment", "install"]
