"""``opfactory install``: asks the loader's resolver, builds what is missing, and installs."""

from ..provision.existing import newest_release
from .flow import Report, install, without_environment
from .location import active_environment
from .requirement import Options

__all__ = [
    "Options",
    "Report",
    "active_environment",
    "install",
    "newest_release",
    "without_environment",
]
