"""Real programs of many shapes, whose truth is known, from `rankscope run` to the findings. Work is
sleep, and bounds are wide, since a loaded machine stretches both."""

import json
import shlex

import pytest
from pytest import approx

from harness import RANKSCOPE, profile, run
from mpis import MPICH, OPEN_MPI
from reporting import report
from scripts import command, record, repeated
from synthetic import MS


def losses(path):
    return [(it["kind"], it["ranks"], it["phase"]) for it in report(path)["findings"]]


LATE = {
    "naps-between-polls": ("late-arrival", "iallreduce nap", "iallreduce nap"),
    "spins-on-a-collective": ("late-arrival", "iallreduce spin", "iallreduce spin"),
    "waits-in-another-order": ("late-arrival", "ibarrier ibarrier wait wait",
                               "ibarrier ibarrier wait wait"),
    "asks-for-the-status": ("late-sender", "irecv:1 status", "send:0"),
    "probes": ("late-sender", "probe:any recv:1", "send:0"),
    "spins-on-a-send": ("late-receiver", "issend:1 spin", "recv:0"),
    "sends-synchronously": ("late-receiver", "ssend:1", "recv:0"),
    "starts-a-persistent-collective": ("late-arrival", "pallreduce wait", "pallreduce wait"),
}


@pytest.mark.parametrize("shape", LATE)
def test_a_late_rank_is_found_however_the_other_waits(tmp_path, shape):
    kind, waiter, late = LATE[shape]
    path = record(tmp_path, *repeated(f"solve=20 {waiter}", f"solve=100 {late}"),
                  mpi=MPICH if "pallreduce" in late else OPEN_MPI)
    [finding] = report(path)["findings"]
    assert [finding[key] for key in ("kind", "ranks", "phase", "pattern", "saving_ns")] == [
        kind, [1], "solve", "steady", approx(8 * 80 * MS, rel=0.2)]


def test_a_thread_that_listens_is_no_loss(tmp_path):
    [steps] = repeated("solve=100 allreduce")
    path = record(tmp_path, *(f"{{ recv:any/9 }} {steps} send:{peer}/9 join" for peer in (1, 0)))
    assert losses(path) == []


def test_threads_that_wait_side_by_side_count_once(tmp_path):
    scripts = [" ".join(f"{{ {repeated(step.format(tag=tag))[0]} }}" for tag in range(4)) + " join"
               for step in ("make=100 send:1/{tag}", "recv:0/{tag}")]
    [finding] = report(record(tmp_path, *scripts))["findings"]
    assert (finding["ranks"], finding["cost_ns"], finding["saving_ns"]) == (
        [0], approx(800 * MS, rel=0.2), approx(800 * MS, rel=0.2))
    assert finding["share"] <= 0.5


def test_work_while_the_others_finalize_is_named(tmp_path):
    path = record(tmp_path, "solve=100 barrier write=3000", *["solve=100 barrier"] * 2)
    result = report(path)
    assert losses(path) == [("late-arrival", [0], "write")]
    assert result["findings"][0]["saving_ns"] == approx(3000 * MS, rel=0.05)
    assert [result["critical_path"][0][key] for key in ("rank", "phase")] == [0, "write"]


def farm(*task_ms):
    return [*repeated("recv:any reply", times=8 * len(task_ms)),
            *repeated(*(f"task={ms} send:0 recv:0" for ms in task_ms))]


def test_a_master_that_idles_by_design_is_no_loss(tmp_path):
    result = report(record(tmp_path, *farm(100, 100, 100)))
    assert (result["findings"], result["replay"]["servers"]) == ([], [0])


def test_a_slow_worker_of_a_farm_is_found(tmp_path):
    [finding] = report(record(tmp_path, *farm(50, 120, 50)))["findings"]
    assert (finding["ranks"], finding["phase"], finding["saving_ns"]) == (
        [2], "task", approx(8 * 70 * MS, rel=0.2))


def test_equally_slow_ranks_are_named_together(tmp_path):
    path = record(tmp_path, *repeated("solve=10 allreduce", *["solve=100 allreduce"] * 3))
    assert losses(path) == [("late-arrival", [1, 2, 3], "solve")]


def test_equally_slow_ranks_of_another_communicator_are_left_out(tmp_path):
    steps = repeated(*(f"solve={ms} allreduce" for ms in (100, 100, 100, 20)))
    path = record(tmp_path, *(f"split:{rank % 2} {steps[rank]}" for rank in range(4)))
    assert losses(path) == [("late-arrival", [1], "solve")]
    assert report(path)["findings"][0]["saving_ns"] < 100 * MS, "the other pair is as slow"


def test_each_phase_has_its_own_culprit(tmp_path):
    first = repeated("mesh=120 barrier", "mesh=10 barrier")
    second = repeated("solve=10 allreduce", "solve=80 allreduce")
    path = record(tmp_path, *map(" ".join, zip(first, second)))
    assert losses(path) == [("late-arrival", [0], "mesh"), ("late-arrival", [1], "solve")]


def test_a_root_is_late_though_another_rank_comes_later_still(tmp_path):
    path = record(tmp_path, *repeated("solve=100 bcast rest=30", *["solve=10 bcast rest=30"] * 2,
                                      "solve=130 bcast"))
    finding = report(path)["findings"][0]
    assert finding["text"].startswith("Rank 0 reaches MPI_Bcast late in 100% of rounds")
    assert finding["saving_ns"] < 100 * MS, "rank 3 is as slow, and holds nobody up"


def test_a_rank_that_nobody_waits_for_is_not_blamed(tmp_path):
    steps = repeated("ibarrier irecv:1 wait use=20", "ibarrier make=80 send:0 use=20",
                     "own=60 ibarrier own=40")
    assert losses(record(tmp_path, *(f"{script} waitall" for script in steps))) == [
        ("late-sender", [1], "make")]


def test_step_numbers_in_ranges_do_not_hide_the_phase(tmp_path):
    path = record(tmp_path, *(
        " ".join(f"[step_{step} forces={ms} allreduce ]" for step in range(12))
        for ms in (10, 10, 60)))
    assert losses(path) == [("late-arrival", [2], "step_#/forces")]


def in_a_script(folder, *commands, separator):
    line = separator.join(shlex.join(map(str, words)) for words in commands)
    return report(profile(folder, "bash", "-c", f"{line}; wait")[0].path)


def test_launches_in_turn_are_each_balanced(tmp_path):
    launches = [command(*repeated(*[f"={300 // ranks} allreduce"] * ranks, times=4))
                for ranks in (1, 2, 3)]
    result = in_a_script(tmp_path, *launches, separator="; ")
    assert result["findings"] == []
    assert [world["ranks"] for world in result["worlds"]] == [1, 2, 3]
    assert result["efficiency"]["cpu"]["load_balance"] > 0.95
    assert sum(row["time_ns"] for row in result["critical_path"]) > 4 * 550 * MS


def test_launches_at_once_each_have_their_slow_rank(tmp_path):
    steps = repeated("=100 allreduce", "=20 allreduce")
    result = in_a_script(tmp_path, command(*steps), command(*reversed(steps)), separator=" & ")
    assert sorted(finding["ranks"] for finding in result["findings"]) == [[0], [1]]
    assert {finding["world"] for finding in result["findings"]} == {0, 1}
    assert result["efficiency"]["cpu"]["load_balance"] == approx(0.6, abs=0.05)


def test_spawned_ranks_are_a_world_of_their_own(tmp_path):
    over_loopback = {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
    path = record(tmp_path, "spawn", "spawn", *repeated("barrier", "=100 barrier"), ranks=2,
                  env=over_loopback)
    assert [(it["world"], it["ranks"]) for it in report(path)["findings"]] == [(1, [1])]


def cancelled(folder, *scripts):
    stop = ["timeout", "3", RANKSCOPE, "run", "--output", folder / "profile.h5", "--"]
    run(*stop, *command(*scripts), status=None)
    return report(folder / "profile.h5")


@pytest.mark.parametrize("loop", ["irecv:{peer}/7 spin", "irecv:{peer}/7 nap", "probe:{peer}/7"])
def test_a_cycle_of_polling_ranks_is_a_deadlock(tmp_path, loop):
    result = cancelled(tmp_path, loop.format(peer=1), loop.format(peer=0))
    [finding] = result["findings"]
    assert (finding["kind"], result["ending"]["cycle"]) == ("deadlock", [0, 1])
    assert "tag 7" in finding["text"]


HEALTHY = {
    "listeners": ["{ recv:any/9 } " + repeated("solve=100 allreduce", times=200)[0]] * 2,
    "server": ["recv:any", *repeated("solve=100", times=200)],
    "computes-between-polls": repeated(*["compute:5 peek:any"] * 2, times=4000),
    "waits-by-polling": repeated("solve=50 ibarrier spin", "solve=100 ibarrier spin", times=200),
}


@pytest.mark.parametrize("shape", HEALTHY)
def test_a_healthy_run_that_is_cancelled_did_not_hang(tmp_path, shape):
    assert cancelled(tmp_path, *HEALTHY[shape])["findings"][0]["kind"] == "ended-early"


def test_a_listener_does_not_hide_that_its_rank_never_came(tmp_path):
    result = cancelled(tmp_path, "{ recv:any/9 } barrier", "{ recv:any/9 } stuck=60000")
    finding = result["findings"][0]
    assert [finding[key] for key in ("kind", "ranks", "phase")] == ["hang", [1], "stuck"]


def test_compare_names_what_made_the_run_longer(tmp_path):
    base, new = (record(tmp_path / str(ms),
                        *repeated("solve=40 allreduce", f"solve=40 extra={ms} allreduce"),
                        env={"OMP_NUM_THREADS": str(1 + ms)}) for ms in (0, 100))
    result = json.loads(run(RANKSCOPE, "compare", base, new, "--json", status=1).stdout)
    assert [result["causes"][0][key] for key in ("phase", "ranks", "change_ns")] == [
        "extra", [1], approx(800 * MS, rel=0.1)]
    assert {"what": "variable OMP_NUM_THREADS", "base": "1", "new": "101"} in result["differences"]
