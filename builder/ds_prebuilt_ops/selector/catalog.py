"""The list of an index's binary wheels that travels inside the selector's sdist."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from ..errors import PrebuiltOpsError
from ..resolver.rank import Candidate
from ..spec.fit import Target
from ..spec.manifest import from_fields
from ..spec.requires import PortableOffer

FILENAME = "catalog.json"
FORMAT = 1


@dataclass(frozen=True)
class Catalog:
    version: str
    """The selector's own version."""
    wheels: list[Candidate]
    portable: list[PortableOffer] = field(default_factory=list)

    @property
    def is_backstop(self) -> bool:
        """Whether this is the selector below all others, which only refuses.

        A solver that finds no binary tries lower versions. Without this one it would end at the
        plain loader, and report success.
        """
        return self.version.endswith(".post0")

    @property
    def releases(self) -> set[str]:
        """Those of DeepSpeed that some wheel serves in full."""
        exact = {one.target.deepspeed for one in self.wheels if not one.target.is_portable}
        return exact | {release for offer in self.portable for release in offer.releases}

    def dumps(self) -> str:
        wheels = [{"cell": vars(one.target), "revision": one.revision} for one in self.wheels]
        content = {"wheels": wheels, "portable": [vars(offer) for offer in self.portable]}
        return json.dumps({"format": FORMAT, "version": self.version, **content}, sort_keys=True)

    @classmethod
    def loads(cls, text: str | bytes) -> Catalog:
        data = json.loads(text)
        if data["format"] > FORMAT:
            raise PrebuiltOpsError(
                f"The index's list of wheels has format {data['format']}, but only formats up to "
                f"{FORMAT} can be read here. Upgrade opfactory."
            )
        wheels = [
            Candidate(from_fields(Target, row["cell"]), row["revision"]) for row in data["wheels"]
        ]
        portable = [from_fields(PortableOffer, row) for row in data.get("portable", ())]
        return cls(data["version"], wheels, portable)
