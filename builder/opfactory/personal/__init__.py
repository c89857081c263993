"""``opfactory install``: gives one environment its ops, with no matrix and no index of its own."""

from .flow import Outcome, install, without_environment
from .location import active_environment

__all__ = ["Outcome", "active_environment", "install", "without_environment"]
