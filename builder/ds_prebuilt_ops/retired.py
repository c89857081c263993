"""Names that the loader no longer uses. moved.py offers them under their old modules."""

from dataclasses import dataclass

frozen = dataclass(frozen=True)
