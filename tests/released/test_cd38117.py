"""What the release cd38117 wrote. The other files in this folder came from it."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from opfactory import matrix
from opfactory.blueprint import inputs_given, resolve
from opfactory.cache.lockfile import Lock
from opfactory.cell import Release
from opfactory.ds_prebuilt_ops.errors import PrebuiltOpsError
from opfactory.ds_prebuilt_ops.selector.catalog import Catalog
from opfactory.ds_prebuilt_ops.spec.manifest import Manifest
from opfactory.index import open_static
from opfactory.index.record import Record
from opfactory.provision import inputs
from support import tools

HERE = Path(__file__).parent


def stored(name):
    return json.loads((HERE / name).read_text())


def holds(new, old):
    """Whether nothing of the old value is lost. A format may gain keys."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_publishing_loads_nothing_that_builds():
    loaded = tools.run(sys.executable, "-c", "import sys, opfactory.index; print(*sys.modules)")
    assert not {"opfactory.provision", "opfactory.project"} & set(loaded.stdout.split())


def test_its_cells_have_the_same_inputs_and_so_are_not_built_again(job):
    cells = matrix.expand(matrix.read(HERE / "matrix.yaml", None, job.recipes), job.recipes).cells
    published = stored("inputs.json")
    assert set(map(str, cells)) == published.keys()
    for cell in cells:
        then = published[str(cell)]
        assert holds(inputs_given(job, resolve(job, cell), then), then), cell


@pytest.mark.parametrize(
    ("name", "kind"),
    [("manifest.json", Manifest), ("record.json", Record), ("catalog.json", Catalog)],
)
def test_its_files_open_whole(name, kind):
    assert holds(json.loads(kind.loads((HERE / name).read_bytes()).dumps()), stored(name))


def test_its_lock_file_and_its_list_of_records_open_whole(tmp_path):
    assert Lock.beside(HERE / "matrix.yaml").groups == stored("matrix.lock")["groups"]
    shutil.copy(HERE / "records.json", tmp_path)
    records = [record.to_json() for record in open_static(str(tmp_path)).records().values()]
    assert holds(records, stored("records.json")["records"])


def test_a_catalog_of_a_newer_format_is_refused():
    with pytest.raises(PrebuiltOpsError, match=r"format 99.*Upgrade opfactory"):
        Catalog.loads(json.dumps(stored("catalog.json") | {"format": 99}))


def test_a_file_counts_only_for_the_cells_that_it_reaches(recipes, tmp_path):
    edited = replace(recipes, native=shutil.copytree(recipes.native, tmp_path / "native"))
    axes = {"deepspeed": Release("0.20.3"), "python": "3.12", "torch": "2.13.0", "arch": "x86_64"}
    cells = [
        matrix.lone_cell(axes | {"cuda": cuda}, ["auto"], [op], 1, recipes)
        for cuda, op in (("cpu", "cpu_adam"), ("13.0", "fused_adam"), ("13.0", "gds"))
    ]
    changed = []
    for name in ("driver_on_demand.h", "module_id.h", "cpu_probe.c"):
        with (edited.native / name).open("a") as file:
            file.write("// a comment\n")
        described = [
            [inputs.describe(r, c, "0.20.3", None) for r in (recipes, edited)] for c in cells
        ]
        changed.append([before != after for before, after in described])
    assert changed == [[False, False, True], [False, True, True], [True, True, True]]
