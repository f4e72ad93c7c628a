"""The critical path and --what-if on synthetic profiles, where the answers are exact. GPUs are
simulated."""

import json
import random
from collections import Counter

import pytest
from pytest import approx

from harness import RANKSCOPE, run
from random_programs import Schedule, generate
from reporting import refusal, report, report_text, stepped
from synthetic import ANY, MS, S, UNFINISHED, US, Synthetic


@pytest.fixture
def write(tmp_path):
    return lambda planted: planted.write(tmp_path / "planted.h5", block_rows=64)


def saving(path, *changes):
    options = [word for change in changes for word in ("--what-if", change)]
    return report(path, *options)["what_if"]["saving_ns"]


def without_rank_of_calls(path):
    """Ranks that leave a call at the same moment are equally critical."""
    sums = Counter()
    for (rank, phase, name), ns in path:
        sums[None if name.startswith("MPI_") else rank, phase, name] += ns
    return sums


@pytest.mark.parametrize("seed", range(25))
def test_random_programs_give_their_exact_critical_path_and_savings(write, seed):
    program = generate(seed)
    schedule = Schedule(*program)
    rank, phase = next((step[1][0], step[2]) for step in program[1] if step[0] == "work")
    factor = [0, 0.5, 2][seed % 3]
    result = report(write(schedule.planted), "--top", 1000, "--what-if",
                    f"phase={phase},ranks={rank},factor={factor}")
    path = [((row["rank"], row["phase"], row["name"]), row["time_ns"])
            for row in result["critical_path"]]
    assert without_rank_of_calls(path) == without_rank_of_calls(schedule.end.path.items())
    assert result["replay"]["error_ns"] == 0
    changed = Schedule(*program, lambda *place: factor if place == (rank, phase) else 1)
    assert result["what_if"]["length_ns"] == approx(changed.end.ns, abs=US)


@pytest.mark.parametrize("seed", range(8))
def test_a_timeline_that_makes_no_sense_still_gives_a_sound_report(write, tmp_path, seed):
    chance = random.Random(seed)
    planted = Synthetic(3, nodes=3, gpus_per_node=1, outcome=chance.choice(["ok", "cancelled"]))
    planted.tables["nodes"][1]["clock_error_ns"] = chance.choice([0, 5 * MS])
    tracks = [track for rank in range(3)
              for track in (rank, planted.thread(rank, 7), planted.stream(rank))]
    names = [*((f"MPI_{call}", "mpi") for call in (
        "Init Finalize Send Isend Recv Wait Waitall Test Iprobe Probe Bcast Reduce Barrier "
        "Ibarrier Start").split()), ("a", "nvtx"), ("b", "nvtx"), ("ncclAllReduce", "nccl"),
        ("ncclSend", "nccl"), ("ncclRecv", "nccl"), ("ncclDevKernel", "kernel"), ("k", "kernel"),
        ("cudaLaunchKernel", "cuda_api"), ("cudaStreamSynchronize", "cuda_api")]

    def time():
        return chance.randrange(200) * MS

    for _ in range(600):
        track = chance.choice(tracks)
        planted.event(planted.tables["tracks"][track]["rank"], *chance.choice(names), time(),
                      chance.choice([0, US, MS, time()]), track=track, comm=chance.randrange(-1, 1),
                      **{column: chance.randrange(-1, most) for column, most in (
                          ("sequence", 9), ("peer", 4), ("tag", 3), ("correlation", 30),
                          ("calls", 3), ("flag_bits", 1))})
        planted.add("messages", source=0, dest=1, send_ns=time(), post_ns=time(), recv_ns=time(),
                    send_track=chance.choice(tracks), recv_track=chance.choice(tracks))
    path = write(planted)
    result = report(path, "--what-if", chance.choice(["balance", "peers,ranks=1"]))
    for finding in result["findings"]:
        assert 0 <= finding["share"] <= 1 and finding["saving_ns"] >= 0
    run(RANKSCOPE, "export", path, "--format", "perfetto", "-o", tmp_path / "trace")


def test_a_delay_that_hides_another_saves_only_the_difference(write):
    path = write(stepped(lambda rank, step: [10, 10, 16, 20][rank] * MS))
    [finding] = report(path)["findings"]
    assert (finding["ranks"], finding["saving_ns"]) == ([3], 40 * MS)
    assert "other work would then set the pace" in " ".join(finding["evidence"])
    assert saving(path, "phase=forces,ranks=3") == 40 * MS
    assert saving(path, "phase=forces,ranks=3", "phase=forces,ranks=2") == 100 * MS
    assert saving(path, "phase=forces,ranks=0") == 0


def test_findings_are_ranked_by_saving_and_not_by_cost(write):
    planted, now = Synthetic(8), 0
    for _ in range(5):
        for phase, lengths in (("hidden", [1] * 6 + [35, 40]), ("plain", [20] + [1] * 7)):
            for rank, ms in enumerate(lengths):
                planted.range(rank, phase, now, ms * MS)
            planted.collective("MPI_Barrier", [now + ms * MS for ms in lengths],
                               now := now + max(lengths) * MS)
    first, second = report(write(planted))["findings"]
    assert (first["phase"], first["saving_ns"], second["saving_ns"]) == ("plain", 95 * MS, 25 * MS)
    assert first["cost_ns"] < second["cost_ns"]


@pytest.mark.parametrize("is_late, pattern, words", [
    (lambda step: True, "steady", "in 30 of 30 steps"),
    (lambda step: step >= 18, "began", "after the first 18 of 30 steps"),
    (lambda step: step % 3 == 0, "intermittent", "in 10 of 30 steps"),
    (lambda step: step < 10, "intermittent", "in 10 of 30 steps")])
def test_a_stragglers_course_is_told_and_its_saving_is_exact(write, is_late, pattern, words):
    path = write(stepped(lambda rank, step: (20 if rank == 1 and is_late(step) else 10) * MS,
                         steps=30))
    [finding] = report(path)["findings"]
    extra_ns = sum(map(is_late, range(30))) * 10 * MS
    assert (finding["pattern"], finding["saving_ns"]) == (pattern, approx(extra_ns, abs=US))
    assert words in finding["evidence"][-1]
    assert saving(path, "peers,ranks=1") == approx(extra_ns, abs=US)


def test_calls_that_come_several_times_a_step_do_not_make_it_intermittent(write):
    planted = Synthetic(2)
    for start in range(0, 300 * MS, 30 * MS):
        planted.collective("MPI_Allreduce", [start + 10 * MS, start + 29 * MS],
                           start + 29 * MS + US)
        for later in (start + 29 * MS + 50 * US, start + 29 * MS + 100 * US):
            planted.collective("MPI_Allreduce", [later, later], later + US)
    [finding] = report(write(planted))["findings"]
    assert (finding["pattern"], finding["saving_ns"]) == ("steady", approx(190 * MS, rel=0.01))
    assert "Shared among all ranks, it would save about 94." in " ".join(finding["evidence"])


def test_one_round_is_too_few_to_tell_a_pattern(write):
    [finding] = report(write(stepped(lambda rank, step: (10 + rank * 10) * MS, ranks=2,
                                     steps=1)))["findings"]
    assert finding["pattern"] == "" and "too few rounds" in " ".join(finding["evidence"])


@pytest.mark.parametrize("forces, saved_ms", [
    (lambda rank, step: 18 if rank == 3 else 10, 60),
    (lambda rank, step: 18 if rank == step % 4 else 10, 60)], ids=["one-rank", "in-turn"])
def test_perfect_balance_shares_out_each_steps_work(write, forces, saved_ms):
    path = write(stepped(lambda rank, step: forces(rank, step) * MS))
    assert saving(path, "balance") == approx(saved_ms * MS, abs=US)


def test_selections_by_name_category_and_ranks(write):
    path = write(stepped(lambda rank, step: (10 + rank) * MS))
    assert saving(path, "network") == saving(path, "name=MPI_Allreduce") == 100 * US
    assert saving(path, "category=mpi,factor=0.5") == 50 * US
    assert saving(path, "name=move") == saving(path, "phase=step/move") == 20 * MS
    assert saving(path, "phase=step") == 150 * MS + 100 * US
    assert saving(path, "ranks=1,2-3,phase=forces") == 30 * MS
    assert saving(path, " Phase = forces , rank=3, factor=200% ,") == -130 * MS
    assert "that would save 20.0 ms of 150 ms (13%)" in report_text(path, "--what-if", "name=move")


@pytest.mark.parametrize("change, words", [
    ("phase=force", "The phases are: step/forces, step/move, step"),
    ("name=MPI_Send", "The calls and kernels are: MPI_Allreduce"),
    ("category=kernel", "The categories are: code, mpi"),
    ("ranks=4", "The ranks are 0-3"),
    ("phase=move,name=MPI_Allreduce", "nothing has all of that at once"),
    ("phase=extra,ranks=0", "It is on rank 2"),
    ("phase=move,factor=-1", "factor takes a number"),
    ("phase=move,factor=nan", "factor takes a number"),
    ("phase=", "phase has no value"),
    ("factor=0", "give a phase"),
    ("", "give a phase"),
    ("peers", "say which ranks"),
    ("peers,ranks=0-3", "no peers"),
    ("colour=red", "category"),
    ("faster", "balance")])
def test_a_change_that_selects_nothing_is_refused_with_what_there_is(write, change, words):
    planted = stepped(lambda rank, step: 10 * MS)
    planted.range(2, "extra", 121 * MS, US)
    assert words in refusal("report", write(planted), "--what-if", change)


def test_clock_error_neither_breaks_the_path_nor_adds_up(write):
    planted, now = Synthetic(2, nodes=2), 0
    planted.tables["nodes"][1].update(clock_error_ns=20 * US)
    for step in range(50):
        planted.range(0, "solve", now, MS)
        planted.mpi(0, "MPI_Allreduce", now + MS, 2 * MS + 5 * US, comm=0, sequence=step)
        planted.range(1, "solve", now + 15 * US, 3 * MS)
        planted.mpi(1, "MPI_Allreduce", now + 3 * MS + 15 * US, 5 * US, comm=0, sequence=step)
        now += 3 * MS + 5 * US
    result = report(write(planted))
    assert result["findings"][0]["saving_ns"] == approx(100 * MS, rel=0.01)
    assert result["replay"]["error_ns"] == 0


def training(backward_ms, load_ms=1):
    """The host launches a step's kernels, and waits. An all-reduce on a second stream follows."""
    planted, now = Synthetic(2, gpus_per_node=2), 0
    for step in range(5):
        start = now + load_ms * MS + 5 * US
        end = start + (max(backward_ms) + 2) * MS
        for rank, ms in enumerate(backward_ms):
            planted.range(rank, "load", now, load_ms * MS)
            planted.range(rank, "backward", start - 5 * US, 3 * US)
            planted.kernel(rank, "layers", start, ms * MS, launch=start - 4 * US)
            planted.event(rank, "ncclAllReduce", "nccl", start, 9 * US, comm=0, sequence=step)
            planted.kernel(rank, "ncclDevKernel", start + ms * MS + US, end - start - ms * MS - US,
                           launch=start + US, stream=8)
            planted.event(rank, "cudaStreamSynchronize", "cuda_api", start + 10 * US, end - start)
        now = end + 10 * US
    return planted


def test_the_path_crosses_launches_streams_collectives_and_synchronisations(write):
    path = write(training([10, 30]))
    result = report(path)
    assert [(row["rank"], row["phase"], row["function"], row["time_ns"])
            for row in result["critical_path"][:1]] == [(1, "backward", "layers", 150 * MS)]
    assert [result["findings"][0][key] for key in ("ranks", "phase", "saving_ns", "pattern")] == [
        [1], "backward", 100 * MS, "steady"]
    assert saving(path, "name=layers,factor=0.5") == 75 * MS
    assert saving(path, "network") == approx(10 * MS, rel=0.01)


def test_an_idle_gpus_finding_says_what_a_faster_host_would_save(write):
    finding = report(write(training([10, 10], load_ms=8)))["findings"][0]
    assert [finding[key] for key in ("kind", "phase", "saving_ns", "saving_is_bound")] == [
        "gpu-idle", "load", 40 * MS, False]


def test_a_thread_that_launches_for_the_main_thread_is_on_the_path(write):
    planted = Synthetic(1, gpus_per_node=1, wall_ns=300 * MS)
    autograd = planted.thread(0, 77)
    for start in range(0, 300 * MS, 100 * MS):
        planted.range(0, "load", start, 40 * MS)
        for launch in (start + 40 * MS, start + 70 * MS):
            planted.event(0, "MmBackward", "operator", launch, 30 * MS, track=autograd)
            planted.event(0, "cudaLaunchKernel", "cuda_api", launch + US, US, track=autograd)
    planted.kernel(0, "first", MS, US)
    path = write(planted)
    assert saving(path, "name=MmBackward,factor=0.5") == approx(90 * MS, rel=0.01)
    assert saving(path, "phase=load") == approx(120 * MS, rel=0.01)


def test_time_outside_the_windows_is_never_saved(write):
    planted = Synthetic(1, wall_ns=10 * S)
    planted.add("windows", start_ns=S, end_ns=2 * S, rank=0)
    planted.range(0, "solve", 0, 10 * S)
    result = report(write(planted), "--what-if", "phase=solve")
    assert result["what_if"]["saving_ns"] == S
    assert "for the 1.00 s that the timeline covers" in result["what_if"]["text"]
    assert "outside the recorded windows" in result["replay"]["unseen"][-1]


def test_a_rank_between_a_slow_and_a_quick_neighbour_is_no_server(write):
    planted = Synthetic(3)
    for start in range(0, 500 * MS, 100 * MS):
        planted.message(2, 1, send=start + 2 * MS, post=start + MS, recv=start + 3 * MS)
        planted.message(0, 1, send=start + 98 * MS, post=start + 3 * MS, recv=start + 99 * MS)
        planted.message(1, 2, send=start + 99 * MS, post=start + 3 * MS, recv=start + 100 * MS)
    result = report(write(planted))
    assert (result["replay"]["servers"], result["findings"][0]["ranks"]) == ([], [0])


def test_samples_name_the_function_on_the_path(write):
    planted = stepped(lambda rank, step: (10 + 10 * rank) * MS, ranks=2)
    for tick, frames in enumerate([["main", "pair"], *[["main", "MPI_Allreduce", "spin"]] * 2]):
        planted.sample(1, tick * MS, frames, phase=["step", "forces"])
    assert report(write(planted))["critical_path"][0]["function"] == "pair"


def test_compare_adds_up_to_the_change_in_length(tmp_path):
    base, new = (stepped(lambda rank, step: (ms if rank == 2 else 10) * MS, other=other * MS)
                 .write(tmp_path / f"{ms}.h5") for ms, other in ((10, 3), (16, 2)))
    result = json.loads(run(RANKSCOPE, "compare", base, new, "--json", status=1).stdout)
    assert [(cause["phase"], cause["change_ns"]) for cause in result["causes"]] == [
        ("step/forces", 60 * MS), ("step/move", -10 * MS)]
    assert result["causes"][0]["ranks"] == [2]
    assert "+60.0 ms" in run(RANKSCOPE, "compare", base, new, status=1).stdout


@pytest.mark.parametrize("peer", [lambda rank: ANY, lambda rank: (rank + 1) % 10_000],
                         ids=["any-source", "ring"])
def test_ten_thousand_ranks_in_one_state_are_one_group(tmp_path, peer):
    planted = Synthetic(10_000, nodes=100, cpus_per_rank=1, wall_ns=60 * S, outcome="cancelled")
    for rank in range(10_000):
        planted.pending(rank, "MPI_Recv", S, peer=peer(rank), tag=0, comm=0)
    path = planted.write(tmp_path / "wide.h5")
    result = json.loads(run("/usr/bin/time", "-f%M", "-o", tmp_path / "peak", RANKSCOPE, "report",
                            path, "--json").stdout)
    [group] = result["ending"]["blocked"]
    assert result["findings"][0]["kind"] == "deadlock"
    assert group["ranks"] == result["findings"][0]["ranks"] == list(range(10_000))
    assert int((tmp_path / "peak").read_text()) < 512 << 10


@pytest.mark.parametrize("last_wait_s, kind", [(4, "ended-early"), (30, "hang")])
def test_a_wait_is_a_hang_only_beyond_the_runs_own_rhythm(write, last_wait_s, kind):
    planted = stepped(lambda rank, step: (1 + 5 * rank) * S, ranks=2, steps=3, other=0,
                      outcome="cancelled", wall_ns=(20 + last_wait_s) * S)
    planted.range(1, "forces", 19 * S, (1 + last_wait_s) * S, flag_bits=UNFINISHED)
    planted.pending(0, "MPI_Allreduce", 20 * S, until=planted.wall_ns, comm=0)
    assert report(write(planted))["findings"][0]["kind"] == kind
