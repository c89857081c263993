"""Turns the resolver's choice into requirements that cannot change an installed package."""

from __future__ import annotations

from collections.abc import Sequence

from ..resolver.rank import Candidate, fitting
from ..spec.names import BINARY
from .destination import Destination


def requirements(wheels: Sequence[Candidate], destination: Destination) -> list[str]:
    environment = destination.environment
    fits = fitting(wheels, environment)
    portable = [wheel.pin for wheel in fits if wheel.target.is_portable][:1]
    if fits[0].target.is_portable:
        return portable
    if environment.torch and environment.deepspeed:
        return [fits[0].pin, *portable]

    # The command may name the versions that it is about to install, and only the installer's
    # solver knows them. So it chooses among the fitting wheels, through the pins in their extras.
    allowed = {str(wheel.version) for wheel in fits}
    offered = {
        str(wheel.version)
        for wheel in wheels
        if (wheel.target.python, wheel.target.arch) == (environment.python, environment.machine)
    }
    excluded = ",".join(f"!={version}" for version in sorted(offered - allowed))
    held = [f"{name}==={version}" for name, version in destination.versions.items()]
    return [*held, f"{BINARY}[deepspeed,torch]{excluded}", *portable]
