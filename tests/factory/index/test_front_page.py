"""The front page, in headless Chromium."""

import functools
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright

from factory.index.visitor import BINARY, LOADER, Site, version_of
from opfactory.ds_prebuilt_ops import __version__ as loader_version
from opfactory.index import front_page, open_static
from opfactory.index.front_page import Tile
from opfactory.index.record import Record, describe
from opfactory.pipeline import publish_wheel
from opfactory.verified import Verified
from opfactory.verify import OpenWheel
from support import servers, standins, tools
from support.standins import PORTABLE_TARGET, op, target

pytestmark = pytest.mark.xdist_group("chromium")

HOSTILE = "</script><img src=x onerror=\"document.title='run'\">{{ 7 * 7 }}"


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def browser():
    program = tools.need("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Open a folder's front page from a plain web server. It must need nothing but itself."""
    requests, visited, errors = [], [], []

    def guard(route):
        requests.append(route.request.url)
        route.continue_() if route.request.url in visited else route.abort()

    def open_page(root):
        handler = functools.partial(Files, directory=root.parent)
        with servers.in_thread(handler) as host:
            visited.append(f"http://{host}/{root.name}/")
            page.goto(visited[-1])
        return page

    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.route("**", guard)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield open_page
    assert (requests, errors) == (visited, [])


@pytest.fixture(scope="module")
def team(tmp_path_factory, job):
    """An index's folder, and its wheels by a short name."""
    site, folder = (
        Site.in_folder(tmp_path_factory.mktemp("team")),
        tmp_path_factory.mktemp("wheels"),
    )
    standins.write_upstream(folder)
    cuda_ops = [op("cpu_adam"), op("fused_adam", ["8.0", "9.0+PTX"])]

    def write(torch, cuda, python, revision=1, ops=None):
        cell = target(torch, cuda, python=python, arch="x86_64")
        return standins.binary(folder, cell, revision, ops)

    wheels = {
        "newest": write("2.14.0", "13.0", "3.12", ops=cuda_ops),
        "superseded": write("2.9.1", "cpu", "3.10"),
        "current": write("2.9.1", "cpu", "3.10", 2),
        "rolled back": write("2.9.1", "cpu", "3.10", 3),
        "cuda": write("2.9.1", "12.8", "3.12"),
        "yanked": write("2.9.1", "12.8", "3.10"),
    }
    index = open_static(site.destination)
    for wheel in wheels.values():
        publish_wheel(job, OpenWheel.read(wheel), index)
    index.set_yanked([wheels["rolled back"].name, wheels["yanked"].name], "wrong results")
    return site.root, wheels


def options(page, name):
    return page.locator(f"select[name={name}] option").all_inner_texts()


def test_the_grid_shows_coverage(team, visit):
    root, wheels = team
    page = visit(root)
    rows = [row.locator("th, td").all_inner_texts() for row in page.locator("tr").all()]
    assert [[text.partition("\n")[0].partition(",")[0] for text in row] for row in rows] == [
        ["torch", "CUDA", "Machine", "Python 3.10", "Python 3.12"],
        ["2.14.0", "13.0", "x86_64", "none", "2 ops"],
        ["2.9.1", "12.8", "x86_64", "yanked", "1 op"],
        ["2.9.1", "cpu", "x86_64", "1 op", "none"],
    ]
    assert "wrong results" in rows[2][3]

    tile = page.locator("details").first
    assert f"{wheels['newest'].stat().st_size / 1000:.1f} kB" in tile.inner_text()
    tile.locator("summary").click()
    terms, values = (tile.locator(tag).all_inner_texts() for tag in ("dt", "dd"))
    assert dict(zip(terms, values, strict=True)) == {
        "run on a CPU": "cpu_adam",
        "loaded, not run": "fused_adam",
        "GPU architectures": "8.0, 9.0+PTX",
        "wheel": "revision 1",
    }


def test_the_menus_give_a_command_to_copy(team, visit):
    root, wheels = team
    page = visit(root)

    def command_for(name):
        pins = f"{LOADER}=={loader_version} {BINARY}=={version_of(wheels[name])}"
        return f"pip install --index-url {page.url}simple {pins}"

    assert page.locator("pre").first.inner_text().endswith(f"{page.url}simple {LOADER}")
    assert page.inner_text("#pin") == command_for("newest")
    assert options(page, "torch") == ["2.14.0", "2.9.1"]
    page.select_option("[name=torch]", "2.9.1")
    assert (options(page, "cuda"), options(page, "python")) == (["12.8", "cpu"], ["3.12"])
    assert page.inner_text("#pin") == command_for("cuda")
    page.select_option("[name=cuda]", "cpu")
    assert page.inner_text("#pin") == command_for("current")

    page.click("#pin + button")
    assert page.inner_text("#pin + button") == "Copied"
    assert page.evaluate("navigator.clipboard.readText()") == command_for("current")


def test_the_portable_wheel_shows_each_releases_ops_and_what_it_lacks(
    folder, wheels, publish, visit
):
    old, middle, new = releases = ["0.9.5", "0.20.2", "0.20.10"]
    ops = [op("cpu_adam"), replace(op("cpu_lion"), releases=[middle])]
    lacking = {"failed": {new: {"cpu_lion": HOSTILE}}, "unknown": {new: ["warp_drive"]}}
    for arch in ("x86_64", "aarch64"):
        cell = replace(PORTABLE_TARGET, arch=arch, cuda="12.8")
        publish(folder, standins.binary(wheels, cell, 1, ops, releases=releases, **lacking))

    page = visit(folder.root)
    assert page.inner_text("#install") == f"pip install --index-url {page.url}simple {LOADER}"
    assert page.inner_text("h3") == "3 releases of DeepSpeed, 2 in full, on x86_64 and aarch64"
    assert [row.locator("th, td").all_inner_texts() for row in page.locator(".ops tr").all()] == [
        ["DeepSpeed", "cpu_adam", "cpu_lion"],
        [new, "✓", "✗"],
        [middle, "✓", "✓"],
        [old, "✓", ""],
    ]
    failed, unknown = page.locator(".gaps").all_inner_texts()
    assert failed.split("\n") == [f"cpu_lion, of DeepSpeed {new}", HOSTILE]
    assert unknown.startswith(f"warp_drive, of DeepSpeed {new}")
    assert "12.8" not in page.inner_text("body")

    open_static(folder.destination).set_yanked(["1"], "wrong results")
    page = visit(folder.root)
    assert page.locator("pre, .ops").count() == 0
    assert "wrong results" in page.locator("td.yanked").first.inner_text()


def test_a_record_of_the_last_release_shows_its_releases_and_ops(tmp_path, visit):
    record = Record.loads((tools.REPOSITORY / "tests/released/a3b790a/record.json").read_bytes())
    (tmp_path / "index.html").write_bytes(front_page.render([record]))
    text = visit(tmp_path).inner_text("body")
    assert record.binary.served_in_full == record.binary.releases != []
    assert all(word in text for word in (*record.binary.releases, *record.binary.ops))


def test_hostile_metadata_stays_text(tmp_path, visit):
    wheel = standins.binary(tmp_path, target())
    record = describe(wheel.name, wheel.read_bytes())[0]
    cell = replace(record.binary.cell, **dict.fromkeys(("deepspeed", "torch", "python"), HOSTILE))
    binary = replace(record.binary, cell=cell, ops=[HOSTILE], gpu_arch=[HOSTILE])
    verified = [Verified(HOSTILE, [], HOSTILE, [HOSTILE])]
    records = [
        replace(record, filename=HOSTILE, binary=binary, verified=verified),
        replace(record, yanked=HOSTILE, verified=verified),
    ]
    (tmp_path / "index.html").write_bytes(front_page.render(records))

    page = visit(tmp_path)
    assert page.locator("img").count() == 0
    assert page.title() == "Prebuilt DeepSpeed ops"
    assert options(page, "torch") == [HOSTILE]
    assert page.locator("dd").all_text_contents().count(HOSTILE) == 2
    assert HOSTILE in page.inner_text("td.yanked")


def test_an_index_without_wheels_says_so(folder, visit):
    open_static(folder.destination).refresh()
    assert "offers no wheel yet" in visit(folder.root).inner_text("body")


def test_each_op_is_counted_once():
    def row(op, accelerator, instruction_set, *checks):
        return Verified(op, [accelerator], instruction_set, ["linked", *checks])

    verified = [
        row("cpu_adam", "cpu", "baseline", "loaded", "run on a CPU", "run under emulation"),
        row("cpu_adam", "cpu", "avx512"),
        row("fused_adam", "cpu", "baseline", "loaded", "run on a CPU"),
        row("fused_adam", "cuda", "baseline", "loaded"),
        row("shm_comm", "cpu", "avx512"),
    ]
    assert Tile(SimpleNamespace(verified=verified, gpu_runs=[]), None).checked == {
        "run on a CPU": ["cpu_adam"],
        "loaded, not run": ["fused_adam"],
        "linked, not run": ["shm_comm"],
    }
