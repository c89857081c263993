"""Finds the installed binary wheel, and loads its ops on this node."""

import functools
import os

MODE = "DS_PREBUILT_OPS"
MODES = ("strict", "fallback", "off")
SITE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
KEPT_MODE = "ds_prebuilt_ops.mode"
"""The file beside this package in which ``ds-prebuilt-ops mode`` keeps one."""
PATCHES_OFF = "DS_PREBUILT_OPS_PATCHES_OFF"
TORCH_COMPILE = "DS_PREBUILT_OPS_TORCH_COMPILE"

_said: set[str] = set()


def say_once(text: str, *, on_each_rank: bool = False) -> None:
    """Warn once on each node."""
    if text not in _said and (on_each_rank or os.environ.get("LOCAL_RANK", "0") == "0"):
        import logging

        _said.add(text)
        logging.getLogger("ds_prebuilt_ops").warning("ds-prebuilt-ops: %s", text)


def mode(site: str = SITE) -> str:
    """Say what happens to an op that no wheel serves, where the loader is in that folder."""
    return mode_variable() or kept_mode(site) or "strict"


def mode_variable() -> str:
    return os.environ.get(MODE, "").strip().lower()


@functools.cache
def kept_mode(site: str) -> str:
    """A job reads it once, so that it does not change its mode halfway."""
    try:
        with open(os.path.join(site, KEPT_MODE), "rb") as file:
            words = file.read().split()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError:
        words = []
    return next((name for name in MODES if f"mode={name}".encode() in words), "unknown")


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
