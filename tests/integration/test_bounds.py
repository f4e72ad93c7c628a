"""However long or crowded a run is, the spool and the agent stay small, and there is a file."""

import os
import shutil
import sys

import h5py
import pytest

from harness import RANKSCOPE, SOURCE, Profile, mpirun, profile, program, run
from reporting import report, report_text
from steps import SCENARIO


@pytest.fixture
def on_small_disk(tmp_path):
    """Profiles a script with a 16 MiB tmpfs, `disk`, as the spool's folder."""
    if run("unshare", "--mount", "true", status=None).returncode != 0:
        pytest.skip("needs root and namespaces")
    (tmp_path / "disk").mkdir()

    def profile_script(script):
        result = run("unshare", "--mount", "sh", "-c",
                     'mount -t tmpfs -o size=16m tmpfs disk && exec "$@"', "sh",
                     RANKSCOPE, "run", "--spool-dir", tmp_path / "disk", "-o", "p.h5",
                     "--trace", "mpi,nvtx,metrics,stacks", "--", "sh", "-ec", script, cwd=tmp_path)
        return Profile(tmp_path / "p.h5"), result
    return profile_script


def launch(*actions, ranks=1):
    return " ".join(map(str, mpirun(ranks, SCENARIO, *actions)))


def test_twelve_million_calls_leave_room_on_a_small_disk(on_small_disk):
    result, output = on_small_disk(f"for launch in 1 2 3 4; do {launch('flood=3000000')}; done; "
                                   "head -c 3M /dev/zero >disk/checkpoint")
    calls = result.calls(0, "summary")
    assert [calls[f"MPI_{name}"] for name in ("Init", "Send", "Finalize")] == [4, 12_000_000, 4]
    events = result.named("timeline").query("category == 'mpi'")
    assert list(events["text"].iloc[[0, -1]]) == ["MPI_Init", "MPI_Finalize"]
    assert result.attrs["status"] == "complete" and "spool-damaged" not in result.notes()
    missing = result.table("summary")["calls"].sum() - result.table("timeline")["calls"].sum()
    assert f"lacks {missing:,} events" in output.stderr and "its share of" in output.stderr
    assert "The other totals cover the whole run" in report_text(result.path).replace("\n  ", " ")


def test_the_spool_shrinks_as_the_application_fills_the_disk(on_small_disk):
    result, _ = on_small_disk(
        f"{launch('flood=2000000')}; for piece in $(seq 14); do "
        f"head -c 1M /dev/zero >disk/$piece; sleep 0.4; done; {launch('allreduce=7')}")
    assert result.calls(0)["MPI_Allreduce"] == 7 and result.attrs["status"] == "complete"


def test_the_windows_say_exactly_what_the_timeline_has(tmp_path):
    result, _ = profile(tmp_path, *mpirun(2, SCENARIO, "push=whole", "steps=100000"),
                        options=["--max-size=1M"])
    events = result.named("timeline")
    windows = result.table("windows")
    assert windows.groupby("rank").agg(tuple).nunique().max() == 1
    windows = windows.query("rank == 0")
    assert list(windows["excerpt"]) == [0, *[1] * (len(windows) - 2), 0]
    for rank in (0, 1):
        calls = events.query("rank == @rank and text == 'MPI_Sendrecv'")
        ends = calls.eval("start_ns + duration_ns")
        tags = [list(calls[(calls["start_ns"] <= window.end_ns) & (ends > window.start_ns)]["tag"])
                for window in windows.itertuples()]
        assert all(kept == list(range(kept[0], kept[-1] + 1)) for kept in tags if kept)
        assert (tags[0][0], tags[-1][-1]) == (0, 99999)
        assert sorted({tag for kept in tags for tag in kept}) == list(calls["tag"])
    assert list(events.query("text == 'whole'")["rank"].sort_values()) == [0, 1]
    assert list(result.table("traffic")["messages"]) == [100000] * 2
    unmatched = len(events.query("text == 'MPI_Sendrecv'")) - len(result.table("messages"))
    assert unmatched < 5 * len(windows)


def test_a_thinned_profile_whose_copy_stopped_before_its_windows_is_refused(tmp_path):
    result, _ = profile(tmp_path, *mpirun(1, SCENARIO, "flood=1000000"), options=["--max-size=1M"])
    with h5py.File(result.path, "r+") as file:
        del file["windows"]
    assert "is incomplete" in run(RANKSCOPE, "report", result.path, status=2).stderr
    opened = run(sys.executable, "-c", f"import rankscope; rankscope.open('{result.path}')",
                 env={"PYTHONPATH": str(SOURCE / "share/python")}, status=1)
    assert "is incomplete" in opened.stderr


def test_a_run_ten_times_longer_ends_with_the_same_spool_and_memory(tmp_path):
    def at_the_end(calls):
        script = (f"{launch(f'flood={calls}')}; sleep 0.5; du -sb rankscope-spool-*; "
                  "for pid in $(pgrep -x rankscope-agent); do "
                  "ls -l /proc/$pid/fd | grep -q $PWD && grep RssAnon /proc/$pid/status; done; :")
        result, output = profile(tmp_path, "sh", "-c", script,
                                 options=["--max-size=2M", "--spool-dir", tmp_path])
        spool, *memory = output.stdout.splitlines()
        return (int(spool.split()[0]), len(result.table("timeline")),
                max(int(line.split()[1]) for line in memory))

    short_bytes, short_rows, short_kib = at_the_end(6_000_000)
    long_bytes, long_rows, long_kib = at_the_end(60_000_000)
    assert long_bytes == pytest.approx(short_bytes, rel=0.25) and long_bytes <= 2 << 20
    # How many events fit depends on how noisy their times are.
    assert long_rows < 2 * short_rows
    # Two runs of one length can differ by half of this, with the heap's layout.
    assert long_kib - short_kib < 1024


@pytest.mark.skipif(not shutil.which("systemd-tmpfiles"), reason="needs systemd-tmpfiles")
def test_the_tmpfiles_rule_empties_old_spools_but_not_a_running_jobs(tmp_path):
    (tmp_path / "rankscope-spool-old").mkdir()
    (tmp_path / "rankscope-spool-old" / "catalog").touch()
    rule = (SOURCE / "share/slurm/rankscope-tmpfiles.conf").read_text()
    (tmp_path / "rule.conf").write_text(rule.replace("/var/tmp", str(tmp_path)).replace("7d", "6s"))
    script = f"{launch('allreduce=5')}; sleep 8; systemd-tmpfiles --clean $PWD/rule.conf"
    result, _ = profile(tmp_path, "sh", "-c", script, options=["--spool-dir", tmp_path])
    assert result.calls(0)["MPI_Allreduce"] == 5
    assert not (tmp_path / "rankscope-spool-old" / "catalog").exists()


def test_a_rank_that_was_slow_only_in_the_lost_middle_still_shows(tmp_path):
    result, _ = profile(tmp_path, *mpirun(
        2, SCENARIO, "flood=500000", "1@sleep=3000", "allreduce=1", "flood=1000000"),
        options=["--max-size=1M"])
    found = report(result.path)
    assert [(it["kind"], it["ranks"]) for it in found["findings"]] == [("late-arrival", [1])]
    assert found["whole_run_waits"]["causes"][0]["max_ns"] == pytest.approx(3e9, rel=0.1)


def crowded(tmp_path, ranks, *arguments):
    """The profile, from an agent that has half its usual memory."""
    result, output = profile(
        tmp_path, *mpirun(ranks, program("crowd", "it needs the NVTX headers"), *arguments),
        options=["--agent-memory=256M", "--peer-timeout=6s"], timeout=600)
    assert result.attrs["status"] == "complete" and "agent-memory" not in output.stderr
    assert result.table("summary")["calls"].sum() == len(result.table("timeline"))
    assert len(result.named("timeline").query("category == 'nvtx'")) == ranks * (arguments[1] + 1)
    return result


def test_many_names_on_many_ranks_have_totals_alike_on_all(tmp_path):
    result = crowded(tmp_path, 32, "names", 50000)
    assert result.named("timeline")["text"].nunique() == 50001
    assert "totals of a name" in result.notes()["table-cap"]
    ranks_by_name = result.named("summary").groupby("text")["rank"].nunique()
    assert "item 0" in ranks_by_name and set(ranks_by_name) == {32}


def test_many_short_processes_share_rows(tmp_path):
    result = crowded(tmp_path, 1, "processes", 22000)
    assert "processes" in result.notes()["table-cap"]
    # 16,384, and one for each process that began before the agent saw an earlier one end.
    assert len(result.table("processes")) < 21000


def test_a_site_setting_that_breaks_open_mpi_still_gives_a_file(tmp_path):
    result, output = profile(tmp_path, *mpirun(2, SCENARIO, "allreduce=5"),
                             options=["--env=OMPI_MCA_pml=none"])
    assert "the parallel merge failed" in output.stderr and "rankscope merge" not in output.stderr
    assert result.attrs["status"] == "complete" and os.listdir(tmp_path) == ["profile.h5"]
