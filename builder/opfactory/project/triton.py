"""Compiles the C module that a cell's Triton would otherwise compile at its first kernel."""

from __future__ import annotations

from importlib.metadata import Distribution, distributions
from pathlib import Path

from ..cache import file_sha256
from ..ds_prebuilt_ops.spec.environment import TRITON_HELPER_SOURCE
from ..ds_prebuilt_ops.spec.manifest import TritonHelper
from ..ds_prebuilt_ops.spec.names import BINARY_PACKAGE
from ..job import Job
from ..system.process import CommandError
from .layout import PAYLOAD, PYTHON_HEADERS, SITE, Layout

_FILE = f"{BINARY_PACKAGE}/triton/cuda_utils.so"
_DRIVER = "libcuda.so.1"


def build_helper(job: Job, layout: Layout) -> TritonHelper | None:
    """It takes a second. It is outside the ninja graph because the ops are of use without it."""
    source, triton = Path(SITE, "triton", TRITON_HELPER_SOURCE), _distribution(layout)
    if not (layout.cuda_home and triton and (layout.root / source).exists()):
        return None
    for folder in ("obj", Path(PAYLOAD, _FILE).parent):
        (layout.root / folder).mkdir(parents=True, exist_ok=True)
    gcc, stub = [layout.tool("gcc"), "-shared", "-fPIC"], f"obj/{_DRIVER}"
    # Triton's wheel brings its own cuda.h. conda's takes the toolkit's.
    folders = (source.with_name("include"), f"{layout.cuda_home}/include", PYTHON_HEADERS)
    options = ["-O3", "-s", "-Wl,--no-as-needed,-z,noexecstack", *(f"-I{path}" for path in folders)]
    try:
        for command in (
            # An empty library of the driver's name, so that the module asks for the node's own.
            [*gcc, "-x", "c", "/dev/null", f"-Wl,-soname,{_DRIVER}", "-o", stub],
            [*gcc, *options, str(source), stub, "-ldl", "-o", f"{PAYLOAD}/{_FILE}"],
        ):
            job.log.run("compiling it", command, env=layout.environment(), cwd=layout.root)
    except CommandError as error:
        job.progress(f"warning: the wheel will lack Triton {triton.version}'s C helper: {error}")
        return None
    return TritonHelper(triton.version, file_sha256(layout.root / source), _FILE)


def licence(layout: Layout) -> dict[str, bytes]:
    """Older Tritons name their licence only in their metadata."""
    triton = _distribution(layout)
    assert triton
    texts = {name: triton.read_text(name) for name in ("licenses/LICENSE", "METADATA")}
    name, text = next((name, text) for name, text in texts.items() if text)
    return {f"triton/{Path(name).name}": text.encode()}


def _distribution(layout: Layout) -> Distribution | None:
    path = [str(layout.root / SITE)]
    found = (
        one for name in ("triton", "pytorch-triton") for one in distributions(name=name, path=path)
    )
    return next(found, None)
