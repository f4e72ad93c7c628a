"""`rankscope record` and `rankscope compare`, on synthetic profiles."""

import itertools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from pytest import approx

from harness import RANKSCOPE, SOURCE, run
from reporting import refusal, report, stepped
from synthetic import MS


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKSCOPE_STORE", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture
def profile(tmp_path):
    """Writes a run whose phase "forces" takes `forces` ms on the ranks in `slow`, else 10 ms."""
    numbers = itertools.count()

    def write(forces=10, slow=range(4), **options):
        planted = stepped(lambda rank, step: (forces if rank in slow else 10) * MS, steps=2,
                          **{"name": "nightly", **options})
        planted.attrs["epoch_unix_ns"] += next(numbers)
        return planted.write(tmp_path / f"run-{next(numbers)}.h5")
    return write


def record(*arguments):
    return run(RANKSCOPE, "record", *arguments).stdout


def compare(*arguments, status=0):
    return json.loads(run(RANKSCOPE, "compare", *arguments, "--json", status=status).stdout)


def test_a_run_passes_against_itself(profile):
    path = profile()
    result = compare(path, path, "--threshold", "0")
    assert (result["regression"], result["names"], result["warnings"]) == (False, [], [])


@pytest.mark.parametrize("slow", [range(4), [2]])
def test_a_slower_phase_fails_and_is_named_first(profile, slow):
    base, new = profile(), profile(12, slow)
    first = compare(base, new, status=1)["names"][0]
    assert (first["category"], first["text"], first["change"]) == ("nvtx", "forces", approx(0.2))
    assert "REGRESSION" in run(RANKSCOPE, "compare", base, new, status=1).stdout
    assert not compare(base, new, "--threshold", "17%")["regression"]
    assert not compare(new, base)["regression"]


def test_a_chosen_name_can_fail_alone(profile):
    base, new = profile(other=100 * MS), profile(12, other=100 * MS)
    assert not compare(base, new, "--name", "move")["regression"]
    result = compare(base, new, "--name", "move", "--name", "forces", status=1)
    assert [gate["regression"] for gate in (result["wall"], *result["gates"])] == [
        False, False, True]
    assert "forcse" in refusal("compare", base, new, "--name", "forcse")
    assert "--threshold" in refusal("compare", base, new, "--threshold", "fast")


@pytest.mark.parametrize("ending, words", [({"outcome": "timeout"}, "timeout"),
                                           ({"status": "partial"}, "partial")])
def test_a_bad_run_is_refused_on_either_side(profile, ending, words):
    good, bad = profile(), profile(5, **ending)
    assert words in refusal("compare", good, bad) and words in refusal("compare", bad, good)
    record("save", bad)
    assert words in refusal("compare", good, "nightly")
    assert words in refusal("compare", "nightly", good)


def test_differences_in_the_set_up_are_warned_of(profile):
    base = profile(options='{"bind": "auto", "output": "a.h5"}', hardware='{"cpu": "A"}')
    new = profile(options='{"bind": "none", "output": "b.h5"}', hardware='{"cpu": "B"}', ranks=2,
                  cpus_per_rank=4)
    assert [warning.split(":")[0].removeprefix("the runs differ in ")
            for warning in compare(base, new)["warnings"]] == [
        "binding", "hardware cpu", "option bind", "ranks"]


def test_saved_runs_give_a_median_and_a_trend(profile):
    for forces in (30, 10, 50, 11):
        record("save", profile(forces))
    record("save", profile(1, outcome="failed"))
    new = profile(13)
    record("save", new)
    result = compare("nightly", "nightly", "--last", "3", status=1)
    assert result == compare("nightly@2-5", "nightly@6", status=1)
    assert (result["base"], result["new"]) == ([f"nightly@{n}" for n in (2, 3, 4)], "nightly@6")
    assert [result["names"][0][key] for key in ("base_min_ns", "base_ns", "base_max_ns")] == [
        20 * MS, 22 * MS, 100 * MS]
    assert compare("nightly", new)["base"] == [f"nightly@{n}" for n in (1, 2, 3, 4)]
    rows = record("list", "nightly").splitlines()
    assert len(rows) == 7 and "failed" in rows[5] and "+15.4%" in rows[6]


def test_a_record_keeps_its_annotations_and_masks_secrets(profile, store):
    record("save", profile(tags='{"branch": "main"}'), "--name", "../a b", "--note", "new solver",
           "--tag", "commit=1f2e,api_token=hunter2")
    shown = json.loads(record("show", "../a b", "--json"))
    assert shown["tags"] == {"branch": "main", "commit": "1f2e", "api_token": "***"}
    assert shown["note"] == "new solver" and "new solver" in record("show", "../a b@1")
    assert shown["profile"] == str(store / "%2E.%2Fa%20b/1/profile.h5")
    assert "../a b@1" in record("list")


def test_a_record_without_its_timeline_keeps_the_totals(profile):
    path = profile(15, [1])
    record("save", path, "--no-timeline")
    copy = json.loads(record("show", "nightly", "--json"))["profile"]
    kept, whole = report(copy), report(path)
    assert kept["run"]["events"] == 0 and kept["names"] == whole["names"]
    assert compare("nightly", path)["names"] == []
    assert "only totals" in run(RANKSCOPE, "report", copy).stdout
    assert "only totals" in run(RANKSCOPE, "export", copy, "--format=csv", "-o", "-").stderr


def test_jobs_can_save_at_the_same_time(profile, store):
    path = profile()
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda job: record("save", path, "--note", job), range(12)))
    saved = json.loads(record("list", "nightly", "--json"))
    assert [entry["number"] for entry in saved] == list(range(1, 13))
    assert sorted(int(entry["note"]) for entry in saved) == list(range(12))
    assert len(list((store / "nightly").iterdir())) == 12


def test_missing_and_damaged_records_are_named(profile, store):
    assert "No records" in record("list")
    assert "neither a file nor a record" in refusal("compare", "nightly", profile())
    for _ in range(2):
        record("save", profile())
    assert "from 1 to 2" in refusal("record", "show", "nightly@9")
    (store / "nightly/1/record.json").write_text("{")
    assert "damaged" in refusal("record", "show", "nightly@1")
    listed = run(RANKSCOPE, "record", "list")
    assert "nightly@2" in listed.stdout and "damaged" in listed.stderr


def test_a_series_starts_with_its_first_good_run_and_outlives_a_damaged_record(profile, store):
    def gate(path, status=0):
        return compare("nightly", path, "--allow-no-base", status=status)

    assert "no good earlier run" in gate(profile())["warnings"][0]
    assert "failed" in refusal("compare", "nightly", profile(outcome="failed"), "--allow-no-base")
    record("save", profile(outcome="failed"))
    assert "no good earlier run" in gate(profile())["warnings"][-1]
    for _ in range(2):
        record("save", profile())
    (store / "nightly/3/record.json").write_text("{")
    result = gate(profile(20), status=1)
    assert result["base"] == ["nightly@2"] and "damaged" in result["warnings"][0]


def test_a_base_file_of_any_name_is_not_taken_for_a_missing_base(profile, tmp_path):
    base = profile().rename(tmp_path / "base.profile")
    assert compare(base, profile(20), "--allow-no-base", status=1)["base"] == [str(base)]


def test_a_changed_variable_is_kept_and_warned_of(tmp_path):
    for threads in ("1", "8"):
        planted = stepped(lambda rank, step: MS, name="threads")
        planted.attrs["epoch_unix_ns"] += int(threads)
        planted.add("environment", key="OMP_NUM_THREADS", value=threads)
        record("save", planted.write(tmp_path / "p.h5"))
    assert compare("threads@1", "threads@2")["warnings"] == [
        'the runs differ in variable OMP_NUM_THREADS: was "1", now "8"']


def test_a_store_of_version_1_opens_whole(store):
    shutil.copytree(SOURCE / "tests" / "fixtures" / "records-1", store)
    stored = json.loads((store / "nightly/1/record.json").read_text())
    shown = json.loads(record("show", "nightly", "--json"))
    copy = shown.pop("profile")
    assert stored.pop("profile") == "profile.h5" and stored.pop("record_version") == 1
    assert shown.items() >= {**stored, "number": 1}.items()
    assert report(copy)["names"] == report(SOURCE / "tests/fixtures/version1.h5")["names"]
