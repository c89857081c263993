"""Errors that a user can act on. Each message names the cause and the fix."""

from __future__ import annotations


class PrebuiltOpsError(RuntimeError):
    """The work failed, or no wheel fits."""

    exit_status = 1


class UsageError(PrebuiltOpsError):
    """A flag or variable has a value that makes no sense."""

    exit_status = 2


class ManifestError(PrebuiltOpsError):
    """A manifest is damaged, or newer than this loader."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause} {fix}")
        self.cause = cause


class OpUnavailableError(PrebuiltOpsError):
    """The installed wheel cannot serve an op on this node."""


class RefusedError(OpUnavailableError):
    """Why a wheel that fits does not serve one op."""

    def __init__(self, topic: str, cause: str, fix: str = "", before_fix: str = "") -> None:
        super().__init__(f"{cause}\n{before_fix}{fix}".rstrip())
        self.topic, self.fix = topic, fix
        self.brief = cause
        """The cause, for a report that may name several ops with it."""


class IndexUnreadableError(PrebuiltOpsError):
    """An index cannot be reached, refuses, or serves something else."""

    status: int | None = None
    """The HTTP status, if it answered."""


class AlteredFileError(PrebuiltOpsError):
    """A download does not match the hash that its index gives."""
