"""The Python package."""

import re
import shutil
import sys

import h5py
import pandas as pd
import pytest

import scenes
from harness import BUILD, SOURCE, Profile, run
from synthetic import MS, S, Synthetic

sys.path.insert(0, str(SOURCE / "share" / "python"))
import rankscope  # noqa: E402


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return scenes.solver().write(tmp_path_factory.mktemp("python") / "p.h5", block_rows=16)


@pytest.fixture
def profile(path):
    with rankscope.open(path) as opened:
        yield opened


def test_every_table_loads_as_stored(profile, path):
    assert {"timeline", "summary", "topology/cpus"} <= set(profile.tables)
    for table in profile:
        stored = Profile(path).table(table)
        raw = profile.table(table, resolve=False)
        assert raw[list(stored)].reset_index(drop=True).equals(stored), table
        assert len(profile[table]) == len(stored)


def test_names_phases_and_stacks_are_text(profile):
    kernels = profile.timeline().query("category == 'kernel'")
    assert set(kernels["name"]) == {"pair_force(float*, int)"}
    assert set(kernels["phase"]) == {"step/forces"}
    assert profile.timeline().query("name == 'MPI_Init'")["phase"].isna().all()
    assert set(profile["phases"]["path"]) == {"step", "step/forces"}
    assert "main;Solver::run;Pair::compute" in set(profile["samples"]["stack"])
    assert set(profile["metrics"].query("name == 'rank.cpu_time'")["unit"]) == {"ns"}
    assert profile.run["name"] == "solver" and profile.run["tags"] == {}
    assert profile.attrs["status"] == "complete"


def test_hostile_names_come_back_unchanged(tmp_path):
    with rankscope.open(scenes.hostile().write(tmp_path / "p.h5")) as profile:
        assert list(profile.timeline().query("category == 'nvtx'")["name"]) == scenes.HOSTILE


@pytest.mark.parametrize("without", [(), ("timeline_index/block_end_ns",), ("timeline_index",)])
def test_windows_agree_with_filtering_everything(tmp_path, without):
    path = scenes.solver().write(tmp_path / "p.h5", block_rows=16, without=without)
    with rankscope.open(path) as profile:
        events = profile.timeline()
        ends = events["start_ns"] + events["duration_ns"]
        for start, end in [(0, 1), (2 * MS, 3 * MS), (35 * MS, 70 * MS), (S, 2 * S)]:
            wanted = (events["start_ns"] < end) & (ends > start) & events["rank"].isin([1, 3])
            pd.testing.assert_frame_equal(
                profile.timeline(start_ns=start, end_ns=end, ranks=[1, 3]), events[wanted])


def test_other_tables_by_window_and_rank(profile):
    assert list(profile.table("ranks", ranks=range(1, 3)).index) == [1, 2]
    messages = profile.table("messages", ranks=0, end_ns=22 * MS)
    assert sorted(zip(messages["source"], messages["dest"])) == [(0, 1), (3, 0)]
    assert set(profile.table("metrics", start_ns=10 * MS, end_ns=20 * MS)["time_ns"]) == {10 * MS}


def test_a_window_is_read_without_a_scan(tmp_path):
    path = scenes.long_run().write(tmp_path / "p.h5", block_rows=1024)
    scenes.ruin_timeline(path, sparing=(9 * S, 12 * S))
    with rankscope.open(path) as profile:
        second = profile.timeline(start_ns=10e9, end_ns=11e9)
        assert second["name"].value_counts().to_dict() == {"MPI_Bcast": 5000, "main": 1}
        with pytest.raises(rankscope.ProfileError, match="damaged"):
            profile.timeline()


def test_batches_add_up_to_the_table(profile):
    batches = list(profile.batches("timeline", rows=50, ranks=[0, 2], columns=["name", "bytes"]))
    assert len(batches) > 2 and max(map(len, batches)) <= 50
    pd.testing.assert_frame_equal(
        pd.concat(batches), profile.timeline(ranks=[0, 2], columns=["name", "bytes"]))


def test_wrong_requests_name_their_cause(profile):
    with pytest.raises(KeyError, match="no table 'events', only .*timeline"):
        profile["events"]
    with pytest.raises(KeyError, match="no column 'size', only .*bytes"):
        profile.timeline(columns=["size"])
    with pytest.raises(ValueError, match="/summary has no times"):
        profile.table("summary", start_ns=0)
    with pytest.raises(ValueError, match="before"):
        profile.timeline(start_ns=2, end_ns=1)
    profile.close()
    with pytest.raises(ValueError, match="closed"):
        profile.timeline()


def test_unusable_files_are_refused(path, tmp_path):
    (tmp_path / "text").write_text("hello")
    (tmp_path / "cut").write_bytes(path.read_bytes()[:5000])
    h5py.File(tmp_path / "foreign", "w").close()
    with h5py.File(shutil.copy(path, tmp_path / "newer"), "r+") as file:
        file.attrs["format_version"] = 2
    for name, cause in [("text", "not an HDF5 file"), ("cut", "truncated"),
                        ("foreign", "not a rankscope profile"), ("newer", "format_version 2")]:
        with pytest.raises(rankscope.ProfileError, match=cause):
            rankscope.open(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        rankscope.open(tmp_path / "missing")


def test_a_partial_file_warns(tmp_path):
    with pytest.warns(rankscope.PartialProfileWarning):
        with rankscope.open(Synthetic(status="partial").write(tmp_path / "p.h5")) as profile:
            assert profile.timeline(start_ns=0).empty


def test_pip_installs_it_offline_with_the_projects_version(path, tmp_path):
    source = shutil.copytree(BUILD / "share" / "rankscope" / "python", tmp_path / "source")
    run(sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-deps",
        "--disable-pip-version-check", "--no-cache-dir", "--target", tmp_path / "site", source)
    assert (tmp_path / "site" / "rankscope" / "py.typed").exists()
    code = f"import rankscope as r; print(r.__version__, len(r.open({str(path)!r})['ranks']))"
    output = run(sys.executable, "-c", code, env={"PYTHONPATH": str(tmp_path / "site")}).stdout
    version = re.search(r"rankscope VERSION (\S+)", (SOURCE / "CMakeLists.txt").read_text())[1]
    assert output.split() == [version, "4"]
