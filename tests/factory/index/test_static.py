"""An index in a folder or a bucket: its pages, publishing, yanking and reindexing."""

import json
import shutil
import zipfile

import pytest

from factory.index.visitor import BINARY, LOADER, anchors, fetch, sha256, version_of
from opfactory.errors import InputError
from opfactory.index import open_static
from opfactory.index.record import FORMAT
from opfactory.index.s3 import S3Store
from opfactory.index.store import FolderStore
from support import standins

PROJECTS = ["deepspeed", LOADER, BINARY, "ds-prebuilt-ops-locked"]


def metadata_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return archive.read(next(name for name in archive.namelist() if name.endswith("METADATA")))


def test_pages_follow_the_simple_repository_api(site, binary, command):
    wheel = binary()
    assert (
        command("publish", wheel, "--to", site.destination).stdout == f"published: {wheel.name}\n"
    )
    data, metadata = wheel.read_bytes(), metadata_of(wheel)

    assert [link["href"] for link in anchors(fetch(f"{site.url}/"))] == [f"{p}/" for p in PROJECTS]
    assert json.loads(fetch(f"{site.url}/index.json")) == {
        "meta": {"api-version": "1.1"},
        "projects": [{"name": name} for name in PROJECTS],
    }
    relative = f"../../packages/{wheel.name.replace('+', '%2B')}"
    uploaded = site.record(wheel)["uploaded"]
    assert anchors(fetch(f"{site.url}/{BINARY}/")) == [
        {
            "href": f"{relative}#sha256={sha256(data)}",
            "data-requires-python": ">=3.9",
            "data-core-metadata": f"sha256={sha256(metadata)}",
            "data-dist-info-metadata": f"sha256={sha256(metadata)}",
            "data-upload-time": uploaded,
        }
    ]
    assert b'"&gt;=3.9"' in fetch(f"{site.url}/{BINARY}/")
    assert json.loads(fetch(f"{site.url}/{BINARY}/index.json")) == {
        "meta": {"api-version": "1.1"},
        "name": BINARY,
        "versions": [version_of(wheel)],
        "files": [
            {
                "filename": wheel.name,
                "url": relative,
                "hashes": {"sha256": sha256(data)},
                "size": len(data),
                "requires-python": ">=3.9",
                "core-metadata": {"sha256": sha256(metadata)},
                "yanked": False,
                "upload-time": uploaded,
            }
        ],
    }
    site.check_links()


def test_sdists_have_no_metadata_and_superseded_ones_are_yanked(folder, binary, publish):
    publish(folder, binary("2.12.0"), binary("2.13.0"))
    sdists = [file for name, file in folder.files(LOADER).items() if name.endswith(".tar.gz")]
    assert [file["core-metadata"] for file in sdists] == [False] * 3
    # The first only refuses, and has to stay within a solver's reach.
    assert [bool(file["yanked"]) for file in sdists] == [False, True, False]


def test_publishing_again_writes_nothing_and_other_contents_are_refused(
    site, binary, command, monkeypatch
):
    wheel = binary()
    command("publish", wheel, "--to", site.destination)
    original, written = wheel.read_bytes(), []
    put = S3Store._put
    monkeypatch.setattr(FolderStore, "_write", lambda store, path, data: written.append(path))
    monkeypatch.setattr(
        S3Store, "_put", lambda store, path, *rest: put(store, path, *rest) and written.append(path)
    )

    again = command("publish", wheel, "--to", site.destination)
    assert again.stdout == f"already there: {wheel.name}\n"
    refusal = command("publish", binary(probe=b"other"), "--to", site.destination, status=1)
    assert "Raise `revision`" in refusal.stderr
    assert written == []
    assert fetch(site.links()[wheel.name]["url"]) == original


def test_one_refused_wheel_does_not_hold_up_the_others(folder, binary, publish, command):
    publish(folder, binary())
    other = binary("2.14.0")
    result = command("publish", binary(probe=b"other"), other, "--to", folder.root, status=1)
    assert result.stdout == f"published: {other.name}\n"


def test_one_index_is_published_into_another(folder, binary, publish, command, tmp_path):
    publish(folder, binary())
    command("publish", *folder.root.glob("packages/*.whl"), "--to", tmp_path / "copy")
    assert folder.in_folder(tmp_path / "copy").contents_but_times() == folder.contents_but_times()


def test_a_deepspeed_already_on_the_index_wins(folder, binary, publish, command, tmp_path):
    (folder.root / "packages").mkdir(parents=True)
    theirs = standins.deepspeed(folder.root / "packages", "0.20.2", b"// patched\n")
    digest = sha256(theirs.read_bytes())
    publish(folder, binary("2.13.0", "cpu", "0.20.2"), binary("2.13.0", "cpu", "0.20.3"))
    files = folder.files("deepspeed")
    assert list(files) == [theirs.name, "deepspeed-0.20.3-py3-none-any.whl"]
    assert files[theirs.name]["hashes"] == {"sha256": digest}
    folder.check_links()


def test_adding_a_wheel_reads_no_other_wheel_or_record(folder, binary, publish, monkeypatch):
    publish(folder, binary("2.12.0"))
    read, paths = FolderStore.read, []
    monkeypatch.setattr(
        FolderStore, "read", lambda store, path: paths.append(path) or read(store, path)
    )
    wheel = binary("2.14.0")
    publish(folder, wheel)
    about_wheels = {path.partition(".whl")[0] for path in paths if ".whl" in path}
    assert about_wheels == {f"packages/{wheel.stem}"}
    assert folder.offered() == {("2.12.0", 1), ("2.14.0", 1)}


def test_yank_and_undo(site, binary, publish, command):
    wheel, reason = binary(revision=2), 'wrong <b>"results"</b> & worse'
    publish(site, binary(), wheel)

    yanked = command("yank", wheel.name, "--index", site.destination, "--reason", reason)
    assert yanked.stdout == f"yanked: {wheel.name}\n"
    assert [link.get("data-yanked") for link in site.links().values()] == [None, reason]
    assert [file["yanked"] for file in site.files().values()] == [False, reason]
    assert site.offered() == {("2.13.0", 1)}
    assert fetch(site.links()[wheel.name]["url"]) == wheel.read_bytes()

    restored = command("yank", "--undo", version_of(wheel), "--index", site.destination)
    assert restored.stdout == f"restored: {wheel.name}\n"
    assert [link.get("data-yanked") for link in site.links().values()] == [None, None]
    assert [file["yanked"] for file in site.files().values()] == [False, False]
    assert site.offered() == {("2.13.0", 1), ("2.13.0", 2)}


def test_a_yank_needs_no_reason_and_outlasts_publishing_again(folder, binary, publish, command):
    wheel = binary()
    publish(folder, wheel)
    command("yank", f"{BINARY}=={version_of(wheel)}", "--index", folder.root)
    publish(folder, wheel)
    assert folder.links()[wheel.name]["data-yanked"] == ""
    assert folder.files()[wheel.name]["yanked"] is True


def test_a_misspelt_name_yanks_nothing(folder, binary, publish, command):
    wheel = binary()
    publish(folder, wheel)
    before = folder.contents()
    refusal = command("yank", wheel.name, wheel.name[:-5], "--index", folder.root, status=2)
    assert f"Did you mean {wheel.name!r}" in refusal.stderr
    assert folder.contents() == before


@pytest.fixture
def used(folder, binary, publish):
    """An index with a yanked wheel and a newer revision of it. Returns the yanked one."""
    wheel = binary()
    publish(folder, wheel, binary(revision=2))
    open_static(folder.destination).set_yanked([wheel.name], "slow")
    return folder.root / "packages" / wheel.name


DERIVED = ("index.html", "simple/**/index.*", "records.json", "packages/*.metadata")
DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:50]),
    "other JSON": lambda path: path.write_text('{"format": 1, "records": [7], "binary": 7}'),
    "plausible": lambda path: path.write_bytes(path.read_bytes().replace(b"3.9", b"3.7")),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("patterns", [DERIVED, ["packages/*.json"]], ids=["derived", "records"])
def test_reindex_restores_what_is_damaged(folder, used, command, patterns, damage):
    before = folder.contents()
    for path in [path for pattern in patterns for path in folder.root.glob(pattern)]:
        DAMAGE[damage](path)
    assert folder.contents() != before
    command("reindex", folder.root)
    assert folder.contents() == before


def test_reindex_needs_only_the_wheels_and_their_records(folder, used, command, tmp_path):
    bare = folder.in_folder(tmp_path / "bare")
    others = shutil.ignore_patterns("*.gz.json", "*.metadata", "*.tar.gz")
    shutil.copytree(folder.root / "packages", bare.root / "packages", ignore=others)
    command("reindex", bare.root)
    bare.check_links()
    assert list(bare.links()) == list(folder.links())
    assert bare.offered() == folder.offered()


def test_reindex_in_a_bucket(bucket, binary, publish, command):
    wheel = binary()
    publish(bucket, wheel)
    before, store = bucket.links(), S3Store(bucket.destination)
    for path in ("records.json", f"simple/{BINARY}/", f"packages/{wheel.name}.metadata"):
        store.update(path, lambda _: b"damaged")
    command("reindex", bucket.destination)
    assert bucket.links() == before
    bucket.check_links()


def test_reindex_drops_the_links_to_removed_wheels(folder, used, command):
    for wheel in folder.root.glob("packages/ds_prebuilt_ops_bin-*.whl"):
        wheel.unlink()
    command("reindex", folder.root)
    folder.check_links()
    assert (folder.links(), folder.offered()) == ({}, set())


def test_reindex_does_not_vouch_for_a_wheel_that_changed(folder, used, binary, command):
    before = folder.links()
    shutil.copy(binary(probe=b"other"), used)
    refusal = command("reindex", folder.root, status=1)
    assert f"{used.name} has changed since it was published" in refusal.stderr
    assert folder.links() == before

    used.with_name(f"{used.name}.json").unlink()
    command("reindex", folder.root)
    folder.check_links()
    assert used.name not in folder.links()


def test_reindex_names_an_unreadable_wheel(folder, used, command):
    used.write_bytes(used.read_bytes()[:100])
    assert f"{used.name} is not a readable wheel" in command("reindex", folder.root, status=2).text


def test_a_version_that_a_shell_would_run_is_refused(folder, tmp_path):
    wheel = standins.package(tmp_path, BINARY, "1; echo oops", {})
    with pytest.raises(InputError, match="not a readable wheel"):
        open_static(folder.destination).add(wheel.name, wheel.read_bytes(), standins.VERIFIED)


def test_an_index_of_a_newer_format_is_left_alone(folder, used, binary, command):
    (folder.root / "records.json").write_text(json.dumps({"format": FORMAT + 1}))
    before = folder.contents()
    for refusal in (
        command("publish", binary("2.14.0"), "--to", folder.root, status=1),
        command("yank", used.name, "--index", folder.root, status=2),
        command("reindex", folder.root, status=2),
    ):
        assert f"records.json has format {FORMAT + 1}" in refusal.stderr
        assert "Upgrade opfactory" in refusal.stderr
    assert folder.contents() == before


def test_a_record_of_a_newer_format_is_not_taken_for_damage(folder, used, command):
    used.with_name(f"{used.name}.json").write_text(json.dumps({"format": FORMAT + 1}))
    before = folder.contents()
    assert "Upgrade opfactory" in command("reindex", folder.root, status=2).stderr
    assert folder.contents() == before


def test_a_folder_that_is_no_index_is_refused(tmp_path, command):
    for arguments in (["reindex"], ["serve"], ["yank", "some.whl", "--index"]):
        assert "is not an index" in command(*arguments, tmp_path / "typo", status=2).stderr
    assert not (tmp_path / "typo").exists()


def test_a_missing_bucket_is_explained(bucket, binary, command):
    refusal = command("publish", binary(), "--to", "s3://missing/ops", status=1)
    assert "Check that the bucket exists" in refusal.stderr


def test_a_personal_wheel_is_neither_published_nor_offered(folder, binary, publish, command):
    publish(folder, binary("2.12.0"))
    personal = binary(revision=0)
    assert "opfactory init" in command("publish", personal, "--to", folder.root, status=1).stderr
    shutil.copy(personal, folder.root / "packages")
    command("reindex", folder.root)
    assert personal.name not in folder.links()
    assert folder.offered() == {("2.12.0", 1)}


def test_a_newer_factory_names_its_loader_only_once_the_index_has_that_wheel(
    folder, binary, publish, command, monkeypatch
):
    wheel = binary()
    publish(folder, wheel)
    for module in ("index.selector", "index.companions"):
        monkeypatch.setattr(f"opfactory.{module}.loader_version", "9.0.0")
    command("yank", wheel.name, "--index", folder.root)
    command("reindex", folder.root)
    assert not [name for name in folder.files(LOADER) if "9.0.0" in name]
    publish(folder, binary("2.14.0"))
    newer = {"ds_prebuilt_ops-9.0.0-py3-none-any.whl", "ds_prebuilt_ops-9.0.0.post2.tar.gz"}
    assert newer <= set(folder.files(LOADER))


def test_a_wheel_copied_in_by_hand_is_offered_only_once_it_is_verified(
    folder, binary, publish, command, tmp_path
):
    publish(folder, binary())
    stranger = binary(revision=2)
    (tmp_path / "index/packages" / stranger.name).write_bytes(stranger.read_bytes())
    assert f"{stranger.name} was never verified" in command("reindex", folder.destination).stderr
    pages = [tmp_path / "index" / name for name in ("index.html", f"simple/{BINARY}/index.json")]
    assert [".cpu.2" in page.read_text() for page in pages] == [False, False]
    publish(folder, stranger)
    assert [".cpu.2" in page.read_text() for page in pages] == [True, True]
