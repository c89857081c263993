"""Turns the resolver's choice into requirements that cannot change an installed package."""

from __future__ import annotations

from dataclasses import replace

from ..resolver.rank import Candidate, fitting, misfit
from ..spec import requires
from ..spec.names import BINARY
from .catalog import Catalog
from .destination import Destination

_BY_THE_SOLVER = f"{BINARY}[deepspeed,torch]"


def where_unserved(catalog: Catalog) -> list[str]:
    """Nothing is installed there. But a lock file that is made there has to hold on Linux too."""
    if catalog.portable:
        return requires.of_metapackage(catalog.portable)
    return [requires.on_linux(_BY_THE_SOLVER), extra(catalog, None)]


def extra(catalog: Catalog, destination: Destination | None) -> str:
    """Admit the releases that the wheels which fit there serve in full."""
    if destination:
        fits = [one for one in catalog.wheels if not misfit(one, destination.environment)]
        machines = {one.target.arch for one in fits if one.target.is_portable}
        portable = [offer for offer in catalog.portable if offer.arch in machines]
        catalog = replace(catalog, wheels=fits, portable=portable)
    return requires.deepspeed(catalog.releases)


def requirements(wheels: list[Candidate], destination: Destination) -> list[str]:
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
    return [*held, f"{_BY_THE_SOLVER}{excluded}", *portable]
