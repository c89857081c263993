"""When `revision: auto` takes the next revision, and when a fixed one stays up to date."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from opfactory import blueprint
from opfactory.index import attempts
from opfactory.recipes.tables import Fault

both = pytest.mark.parametrize("kind", ["portable", "exact"])


def does_nothing(site, *arguments):
    before = site.compiler.calls, site.revisions()
    result = site.build(*arguments)
    assert result.stdout.startswith("up to date: ")
    assert (site.compiler.calls, site.revisions()) == before
    return result.stderr


def with_set(site, *ops, name="ours"):
    sets = site.recipes.sets
    sets = sets.model_copy(update={"sets": sets.sets | {name: list(ops)}})
    site.recipes = replace(site.recipes, sets=sets)


@both
def test_it_follows_the_newest_revision_and_counts_each_change(site, kind):
    site.matrix(kind, revision=9)
    site.build()
    site.matrix(kind, revision="Auto")
    assert json.loads(site.run("plan", "--format=json").stdout)[0]["revision"] == "auto"
    site.new_factory("newer")
    does_nothing(site)
    for revision, ops in ((10, "cpu_lion"), (11, "cpu_adam")):
        site.matrix(kind, ops=ops)
        (outcome,) = json.loads(site.build("--json").stdout)
        assert (outcome["outcome"], outcome["revision"]) == ("built", revision)
        does_nothing(site)
    assert site.revisions() == [9, 10, 11]


@both
def test_a_faulty_wheel_is_replaced_once_by_a_factory_without_the_fault(site, kind, monkeypatch):
    faults = [Fault(factory="<90", ops=["cpu_adam"], problem="wrong")]
    faults = site.recipes.faults.model_copy(update={"faults": faults})
    site.recipes = replace(site.recipes, faults=faults)
    site.matrix(kind)
    site.build()
    assert "faulty: " in does_nothing(site)
    monkeypatch.setattr(blueprint, "__version__", "90.0")
    site.build()
    assert "faulty: " not in does_nothing(site)
    assert site.revisions() == [1, 2]


@both
def test_a_yanked_wheel_is_replaced_only_by_other_ops(site, kind):
    site.matrix(kind)
    site.build()
    site.yank(1)
    assert "yanked: " in does_nothing(site)

    site.new_factory("no better")
    site.build()
    assert (site.compiler.calls, site.revisions()) == (2, [1])
    does_nothing(site)

    site.matrix(kind, ops=["cpu_adam", "cpu_lion"])
    assert "build once with `revision: 2`" in site.build(status=1).stderr
    assert "withheld: DeepSpeed 0.20.3" in does_nothing(site)

    site.new_factory("mended")
    site.compiler.code["0.20.3"] = "mended"
    site.build()
    assert site.revisions() == [1, 2]
    assert "yanked" not in does_nothing(site)


@both
def test_going_back_to_an_older_yanked_wheels_inputs_does_not_bring_it_back(site, kind):
    for ops in ("cpu_adam", "cpu_lion"):
        site.matrix(kind, ops=ops)
        site.build()
    site.yank(1)
    site.matrix(kind)
    site.build(status=1)
    assert site.revisions() == [1, 2]
    site.yank(1, "--undo")
    site.build()
    assert site.revisions() == [1, 2, 3]


@both
def test_a_wheel_that_was_yanked_for_lacking_an_op_is_replaced(site, kind):
    for ops in (["cpu_adam", "cpu_lion"], ["cpu_adam"]):
        site.matrix(kind, ops=ops)
        site.build()
    site.yank(2)
    does_nothing(site)
    site.matrix(kind, ops=["cpu_adam", "cpu_lion", "cpu_adagrad"])
    site.build()
    assert site.revisions() == [1, 2, 3]


def test_later_releases_are_published_without_one_whose_ops_were_yanked(site, pypi):
    site.matrix(deepspeed=">=0.20.4")
    site.compiler.code = {"0.30.0": "bad", "0.30.1": "bad", "0.30.2": "good"}
    for release in ("0.20.4", "0.30.0"):
        pypi.offer(release)
        site.build("--upgrade")
    site.yank(2)
    does_nothing(site, "--upgrade")
    pypi.offer("0.30.1")
    assert "nothing was published" in site.build("--upgrade", status=1).stderr
    does_nothing(site, "--upgrade")
    pypi.offer("0.30.2")
    site.build("--upgrade", status=1)
    assert site.revisions() == [1, 2, 3]
    assert site.wheels()[-1].binary.releases == ["0.20.4", "0.30.2"]
    assert "withheld: DeepSpeed 0.30.0, 0.30.1" in does_nothing(site, "--upgrade")
    does_nothing(site)


@both
@pytest.mark.parametrize(("theirs", "revisions"), [("cpu_adam", [1]), ("cpu_lion", [1, 2])])
def test_of_two_builders_at_once_the_later_yields_the_revision(site, kind, theirs, revisions):
    site.matrix(kind)
    site.matrix(kind, name="other.yaml", ops=theirs)
    first = []

    def other_builder():
        site.run("build", "--matrix=other.yaml")
        first.extend(site.wheels())

    site.compiler.meanwhile.append(other_builder)
    site.build()
    assert site.revisions() == revisions
    assert (site.wheels()[0], site.wheels()[-1].binary.ops) == (first[0], ["cpu_adam"])
    site.run("status", "--check")


def test_a_builder_that_knows_fewer_releases_does_not_follow_a_quicker_one(site, pypi):
    site.matrix(deepspeed=">=0.20.4")
    pypi.offer("0.20.4", "0.30.0")
    site.compiler.meanwhile.append(lambda: site.build("--upgrade"))
    assert "0.30.0, which this one would drop" in site.build(status=1).stderr
    does_nothing(site)


def test_a_wheel_whose_publisher_died_is_verified_and_not_built_again(site):
    site.matrix()
    site.build()
    for path in (*Path("dist").glob("packages/*manylinux*.json"), Path("dist/records.json")):
        path.unlink()
    does = site.build().stdout
    assert does.startswith("up to date: ")
    assert (site.compiler.calls, site.wheels()[0].is_offered) == (1, True)


def test_a_failed_op_fails_one_run_and_is_tried_again_only_by_another_factory(site, pypi):
    site.matrix(deepspeed=">=0.20.4", ops=["cpu_adam", "cpu_lion"])
    pypi.offer("0.20.4", "0.30.0")
    site.compiler.failed = {"0.30.0": {"cpu_lion": "lion.cpp:3: no at::foo\x1b[2J\nsee here"}}
    said = site.build("--upgrade", status=1).stderr
    assert "failed op: cpu_lion of DeepSpeed 0.30.0" in said
    assert "no at::foo" in said
    assert "\x1b" not in said
    assert site.locked()["deepspeed"] == {">=0.20.4": ["0.20.4", "0.30.0"]}
    assert "no at::foo" in does_nothing(site, "--upgrade")
    assert json.loads(site.build("--json").stdout)[0]["failed_ops"] == site.compiler.failed
    shutil.rmtree(Path("dist", attempts.FOLDER))  # Then the factory's version decides.
    does_nothing(site)


def test_another_factory_publishes_only_if_it_mends_an_op(site):
    site.matrix(deepspeed="0.30.0", ops=["cpu_adam", "cpu_lion"])
    site.compiler.failed = {"0.30.0": {"cpu_lion": "no at::foo"}}
    site.build(status=1)
    site.new_factory("no better")
    site.compiler.code["0.30.0"] = "other bytes"
    assert "failed op: cpu_lion" in site.build().stderr
    assert (site.compiler.calls, site.revisions()) == (2, [1])
    does_nothing(site)
    site.new_factory("mended")
    site.compiler.failed.clear()
    assert "failed op" not in site.build().stderr
    assert site.revisions() == [1, 2]


def test_an_unknown_builder_is_named_and_is_no_failure(site):
    site.matrix(deepspeed="0.30.0")
    site.compiler.unknown = {"0.30.0": ["cpu_muon"]}
    for said in (site.build().stderr, does_nothing(site)):
        assert "unknown op: cpu_muon of DeepSpeed 0.30.0" in said


@both
def test_a_grown_set_outdates_only_revision_auto(site, kind):
    with_set(site, "cpu_adam")
    site.matrix(kind, ops="ours", revision=1)
    site.build()
    with_set(site, "cpu_adam", "async_io")
    assert "their sets have gained async_io, pin_memory" in does_nothing(site)
    site.matrix(kind, ops="ours")
    site.build()
    assert site.wheels()[-1].binary.ops == ["async_io", "cpu_adam", "pin_memory"]


@both
@pytest.mark.parametrize(
    "change", [{"ops": "training"}, {"ops": ["ours", "cpu_lion"]}, {"ops": "smaller"}]
)
def test_other_ops_in_the_matrix_still_need_a_new_revision(site, kind, change):
    with_set(site, "cpu_adam", "cpu_adagrad")
    with_set(site, "cpu_adam", name="smaller")
    site.matrix(kind, ops="ours", revision=1)
    site.build()
    site.matrix(kind, revision=1, **change)
    assert "Set `revision: 2`" in site.build(status=1).stderr


@pytest.mark.parametrize("name", ["training", "inference", "all"])
def test_an_op_that_has_become_portable_outdates_no_released_wheel(site, name, monkeypatch):
    today, resolve = site.recipes, blueprint.resolve

    def as_released(job, cell):
        made = resolve(job, cell)
        del made.inputs["sets"]
        return made

    def portable(value):
        ops = dict(today.ops.ops)
        for op in ("reflow_cpu_adam", "transformer_inference"):
            ops[op] = ops[op].model_copy(update={"portable": value})
        site.recipes = replace(today, ops=today.ops.model_copy(update={"ops": ops}))
        with_set(site, *today.op_sets["training"], "reflow_cpu_adam", name="training")

    site.matrix(ops=name, cuda="12.8", revision=1)
    portable(None)
    with monkeypatch.context() as patch:
        patch.setattr("opfactory.pipeline.resolve", as_released)
        site.build()
    portable("gpu")
    assert "their sets have gained" in does_nothing(site)
    if name == "inference":
        site.matrix(ops=[name, "training"], cuda="12.8", revision=1)
        site.build(status=1)


def test_a_cluster_is_given_each_number_and_yields_one_that_was_taken(site):
    from distributed import LocalCluster

    site.matrix(name="other.yaml", ops="cpu_adagrad")
    options = {"protocol": "inproc", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster:
        on_it = f"--scheduler={cluster.scheduler_address}"
        for ops in ("cpu_adam", "cpu_lion"):
            site.matrix(ops=ops)
            site.build(on_it)
            does_nothing(site, on_it)
        site.compiler.meanwhile.append(lambda: site.run("build", "--matrix=other.yaml"))
        site.matrix(ops="utils")
        site.build(on_it)
        site.yank(1)
        site.matrix()
        assert "nothing was published" in site.build(on_it, status=1).stderr
    ops = [one.binary.ops for one in site.wheels()]
    assert ops == [["cpu_adam"], ["cpu_lion"], ["cpu_adagrad"], ["utils"]]
    site.run("status", "--check")
