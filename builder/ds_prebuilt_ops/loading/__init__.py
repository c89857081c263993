"""Finds the installed binary wheel, and loads its ops on this node."""

import os

MODES = ("strict", "fallback", "off")
PATCHES_OFF = "DS_PREBUILT_OPS_PATCHES_OFF"
TORCH_COMPILE = "DS_PREBUILT_OPS_TORCH_COMPILE"

_said: set[str] = set()


def say_once(text: str, *, on_each_rank: bool = False) -> None:
    """Warn once on each node."""
    if text not in _said and (on_each_rank or os.environ.get("LOCAL_RANK", "0") == "0"):
        import logging

        _said.add(text)
        logging.getLogger("ds_prebuilt_ops").warning("ds-prebuilt-ops: %s", text)


def mode() -> str:
    """Read ``DS_PREBUILT_OPS``, which says what happens to an op that the wheel lacks."""
    return os.environ.get("DS_PREBUILT_OPS", "").strip().lower() or "strict"


def torch_compile() -> str:
    """Read whether DeepSpeed's own ``torch.compile`` functions are compiled: on, off or auto."""
    value = os.environ.get(TORCH_COMPILE, "").strip().lower() or "auto"
    if value not in ("on", "off", "auto"):
        from ..errors import UsageError

        raise UsageError(f"{TORCH_COMPILE} is {value!r}. Set it to on, off or auto.")
    return value


def patches_off() -> list[str]:
    """Read the names of the patches that the user has turned off, known or not."""
    return os.environ.get(PATCHES_OFF, "").lower().replace(",", " ").replace(":", " ").split()
