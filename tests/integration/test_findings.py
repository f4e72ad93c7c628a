"""Findings on synthetic profiles, where the right answer is known exactly. GPUs are simulated."""

import itertools

import pytest
from pytest import approx

from reporting import report, report_text, stepped
from synthetic import ANY, MS, S, UNFINISHED, US, Synthetic


@pytest.fixture
def analyse(tmp_path):
    return lambda planted, **options: report(planted.write(tmp_path / "planted.h5", **options))


def kinds(result):
    return [finding["kind"] for finding in result["findings"]]


def cause(result, *keys):
    return tuple(result["findings"][0][key] for key in ("kind", "ranks", *keys))


def test_a_slow_rank_is_named_with_its_phase_and_cost(analyse):
    result = analyse(stepped(lambda rank, step: 15 * MS if rank == 3 and step else 10 * MS - rank),
                     block_rows=16)
    assert cause(result, "name", "phase") == ("late-arrival", [3], "MPI_Allreduce", "step/forces")
    assert kinds(result) == ["late-arrival"]
    assert result["findings"][0]["text"] == (
        "Rank 3 reaches MPI_Allreduce last in 90% of rounds, costing the other 3 ranks 135 ms in "
        "all (45.0 ms each, 20% of the run), in phase step/forces. Fixing this would save about "
        "45.0 ms of 165 ms.")
    assert [rank["waited_ns"] for rank in result["ranks"]] == approx([45 * MS] * 3 + [0], abs=US)


def test_efficiencies_follow_the_formulas_and_leave_out_start_up(analyse):
    planted = Synthetic(2)
    for rank in range(2):
        planted.mpi(rank, "MPI_Init", 0, S)
        planted.mpi(rank, "MPI_Finalize", S + 100 * MS, 50 * MS)
    planted.collective("MPI_Barrier", [S + 40 * MS, S + 80 * MS], S + 100 * MS)
    assert analyse(planted)["efficiency"] == {"gpu": None, "openmp": None, "cpu": approx({
        "load_balance": 0.75, "communication": 0.8, "parallel": 0.6, "time_ns": 100 * MS})}


@pytest.mark.parametrize("queued_rank", [0, 1])
def test_a_shared_cpu_is_mentioned_only_for_the_late_rank(analyse, queued_rank):
    planted = stepped(lambda rank, step: (10 + 10 * rank) * MS, ranks=2)
    planted.metric("rank.cpu_wait_time", [(0, 0), (200 * MS, 100 * MS)], kind="counter",
                   rank=queued_rank)
    evidence = " ".join(analyse(planted)["findings"][0]["evidence"])
    assert ("CPUs are shared" in evidence) == (queued_rank == 1)


def test_a_balanced_run_raises_no_alarm(analyse):
    result = analyse(stepped(lambda rank, step: 10 * MS + (rank + step) % 4 * 200 * US))
    assert result["findings"] == []
    assert result["waits"], "small waits are still listed"


def test_no_rank_is_blamed_when_they_take_turns(analyse):
    result = analyse(stepped(lambda rank, step: (20 if rank == step % 4 else 10) * MS, steps=12))
    assert kinds(result) == ["scattered-waits"]
    assert cause(result, "cost_ns") == ("scattered-waits", [], 12 * 3 * 10 * MS)


def test_a_slow_node_is_one_finding(analyse):
    result = analyse(stepped(
        lambda rank, step: (15 * MS if rank // 8 == 2 else 10 * MS) + (rank + step) % 8 * US,
        ranks=32, nodes=4, steps=8))
    assert kinds(result) == ["late-arrival"]
    assert cause(result, "phase") == ("late-arrival", list(range(16, 24)), "step/forces")
    assert "They all run on node3." in result["findings"][0]["evidence"]


def test_a_rank_that_leaves_a_broadcast_early_did_not_wait(analyse):
    planted = Synthetic(3)
    for rank, (start, end) in enumerate([(30, 31), (10, 31), (90, 91)]):
        planted.mpi(rank, "MPI_Bcast", start * MS, (end - start) * MS, comm=0, sequence=0)
    ranks = analyse(planted)["ranks"]
    assert [rank["waited_ns"] for rank in ranks] == [0, 20 * MS, 0]
    assert [rank["caused_ns"] for rank in ranks] == [20 * MS, 0, 0]


def test_a_non_blocking_collective_is_waited_for_in_the_wait(analyse):
    planted = Synthetic(2)
    for rank, start in enumerate([10 * MS, 50 * MS]):
        planted.mpi(rank, "MPI_Iallreduce", start, US, comm=0, sequence=0)
    planted.mpi(0, "MPI_Wait", 20 * MS, 31 * MS)
    assert cause(analyse(planted), "name", "cost_ns") == (
        "late-arrival", [1], "MPI_Iallreduce", 30 * MS)


@pytest.mark.parametrize("call, wait, cost", [("MPI_Recv", None, 40), ("MPI_Wait", 25 * MS, 25)])
def test_a_late_sender_costs_the_time_blocked(analyse, call, wait, cost):
    planted = Synthetic(3)
    planted.message(2, 0, send=50 * MS, post=10 * MS, recv=51 * MS, wait=wait)
    result = analyse(planted)
    assert cause(result, "name", "cost_ns") == ("late-sender", [2], call, cost * MS)
    assert "costing rank 0 " in result["findings"][0]["text"]


def test_a_send_stamped_after_its_receive_by_clock_error_is_still_late(analyse):
    planted = Synthetic(2)
    planted.message(1, 0, send=50 * MS + 5 * US, post=10 * MS, recv=50 * MS)
    planted.mpi(0, "MPI_Comm_free", 50 * MS + US, US)
    assert cause(analyse(planted), "cost_ns") == ("late-sender", [1], 40 * MS)


@pytest.mark.parametrize("polls, cost", [(1000, 30), (1000_000, 40)])
def test_time_between_polls_is_waiting_only_when_spinning(analyse, polls, cost):
    planted = Synthetic(2)
    planted.mpi(0, "MPI_Test", 10 * MS, 30 * MS, calls=polls)
    planted.mpi(0, "MPI_Test", 51 * MS, US)
    planted.mpi(1, "MPI_Send", 50 * MS, US)
    planted.add("messages", source=1, dest=0, send_ns=50 * MS, post_ns=9 * MS,
                recv_ns=51 * MS + US, send_track=1, recv_track=0)
    assert cause(analyse(planted), "cost_ns") == ("late-sender", [1], approx(cost * MS, abs=US))


@pytest.mark.parametrize("poll", ["MPI_Request_get_status", "MPI_Win_test", "MPI_Parrived"])
def test_spinning_on_any_poll_is_waiting(analyse, poll):
    planted = Synthetic(2)
    planted.mpi(0, poll, 10 * MS, 30 * MS, calls=1000_000)
    planted.mpi(0, poll, 51 * MS, US)
    planted.mpi(1, "MPI_Send", 50 * MS, US)
    planted.add("messages", source=1, dest=0, send_ns=50 * MS, post_ns=9 * MS,
                recv_ns=51 * MS + US, send_track=1, recv_track=0)
    assert cause(analyse(planted), "cost_ns") == ("late-sender", [1], 40 * MS)


def test_a_late_receiver_holds_up_a_blocking_send(analyse):
    planted = Synthetic(2)
    planted.message(0, 1, send=10 * MS, post=50 * MS, recv=52 * MS, call_ns=42 * MS)
    assert cause(analyse(planted), "name", "cost_ns") == ("late-receiver", [1], "MPI_Send", 40 * MS)


@pytest.mark.parametrize("wait_ms, waited_ms", [(32, 30), (1, 0)])
def test_a_late_receiver_holds_up_only_a_wait_that_outlasts_it(analyse, wait_ms, waited_ms):
    planted = Synthetic(2)
    planted.mpi(0, "MPI_Isend", 10 * MS, US)
    planted.mpi(0, "MPI_Wait", 20 * MS, wait_ms * MS)
    planted.mpi(1, "MPI_Recv", 50 * MS, 2 * MS)
    planted.add("messages", source=0, dest=1, send_ns=10 * MS, post_ns=50 * MS, recv_ns=52 * MS,
                send_track=0, recv_track=1)
    assert [rank["caused_ns"] for rank in analyse(planted)["ranks"]] == [0, waited_ms * MS]


def test_a_delay_passed_down_a_chain_is_charged_to_its_source(analyse):
    planted = Synthetic(4)
    free = [0] * 4
    for _ in range(20):
        free = [now + (20 if rank == 0 else 10) * MS for rank, now in enumerate(free)]
        for rank in range(3):
            arrival = max(free[rank], free[rank + 1]) + 2 * US
            planted.message(rank, rank + 1, send=free[rank], post=free[rank + 1], recv=arrival)
            free[rank] += US
            free[rank + 1] = arrival
    result = analyse(planted)
    assert kinds(result) == ["late-sender"]
    assert cause(result, "cost_ns") == ("late-sender", [0], approx(3 * 200 * MS, rel=0.01))
    assert result["waits"][0]["indirect_ns"] == approx(2 * 200 * MS, rel=0.01)


def test_imbalance_is_found_from_totals_alone(analyse):
    planted = stepped(lambda rank, step: (20 if rank == 1 else 10) * MS)
    result = analyse(planted, without=("timeline", "timeline_index", "windows"))
    assert cause(result, "cost_ns") == ("imbalance", [1], approx(300 * MS, rel=0.001))


def test_a_slow_exchange_is_communication_and_not_waiting(analyse):
    planted = Synthetic(2)
    planted.collective("MPI_Alltoall", [50 * MS, 50 * MS], 100 * MS, bytes=1 << 20)
    assert cause(analyse(planted), "name", "cost_ns") == (
        "communication", [], "MPI_Alltoall", 100 * MS)


def test_a_helper_thread_in_a_receive_does_not_make_its_rank_idle(analyse):
    planted = stepped(lambda rank, step: 10 * MS)
    planted.mpi(0, "MPI_Recv", 0, 120 * MS, track=planted.thread(0, 77))
    result = analyse(planted)
    assert result["efficiency"]["cpu"]["parallel"] > 0.99 and result["findings"] == []


def test_samples_name_what_the_slow_rank_does_that_the_others_do_not(analyse):
    planted = Synthetic(2)
    planted.collective("MPI_Barrier", [100 * MS, 150 * MS], 150 * MS)
    for tick in range(150):
        late = [["MPI_Barrier", "poll"], ["solve", "refine", "sqrt" if tick % 2 else "exp"]]
        for rank in range(2):
            frames = ["main", *(["solve"] if tick < 100 else late[rank])]
            planted.sample(rank, tick * MS, frames, weight=MS, phase=["run"])
    result = analyse(planted)
    assert cause(result, "function") == ("late-arrival", [1], "refine")
    assert result["samples"]["functions"][0] == {
        "name": "solve", "caller": "main", "total_ns": 125 * MS,
        "self": {"mean_ns": 100 * MS, "min_ns": 100 * MS, "max_ns": 100 * MS, "max_rank": 0}}
    assert result["samples"]["by_phase"][0]["functions"][1] == {"name": "poll", "self_ns": 50 * MS}


def test_a_difference_of_a_few_samples_names_no_function(analyse):
    planted = Synthetic(2)
    planted.collective("MPI_Barrier", [100 * MS, 150 * MS], 150 * MS)
    for tick in range(3):
        for rank in range(2):
            frame = "solve" if tick < 2 else f"f{rank}"
            planted.sample(rank, tick * 50 * MS, [frame], weight=50 * MS)
    assert cause(analyse(planted), "function") == ("late-arrival", [1], "")


def test_an_idle_stream_is_charged_to_what_the_host_was_doing(analyse):
    planted = Synthetic(1, gpus_per_node=1)
    planted.event(0, "cudaStreamSynchronize", "cuda_api", 0, S, track=planted.thread(0, 77))
    for start in range(0, S, 100 * MS):
        planted.range(0, "load batch", start, 30 * MS)
        planted.kernel(0, "train", start + 30 * MS, 70 * MS, launch=start + 30 * MS)
        planted.kernel(0, "Memcpy DtoH", start + 40 * MS, 10 * MS, category="memcpy", stream=8)
    result = analyse(planted)
    assert kinds(result) == ["gpu-idle"]
    assert cause(result, "phase", "cost_ns") == ("gpu-idle", [0], "load batch", 300 * MS)
    assert result["gpu"]["overlap"] == [
        {"what": "copies", "total_ns": 100 * MS, "overlapped_ns": 100 * MS}]


def test_gpu_efficiencies_follow_the_formulas(analyse):
    planted = Synthetic(2, gpus_per_node=2, wall_ns=100 * MS)
    planted.kernel(0, "solve", 0, 60 * MS)
    planted.kernel(0, "solve", 10 * MS, 20 * MS, stream=8)
    planted.kernel(0, "Memcpy DtoH", 50 * MS, 30 * MS, category="memcpy", stream=8)
    planted.kernel(1, "solve", 0, 30 * MS)
    result = analyse(planted)
    assert result["efficiency"]["gpu"] == approx({
        "parallel": 0.45, "load_balance": 0.75, "communication": 0.75, "orchestration": 0.8,
        "time_ns": 100 * MS})
    assert cause(result, "cost_ns") == ("gpu-imbalance", [0], 30 * MS)


def test_time_outside_the_windows_is_not_idle(analyse):
    planted = Synthetic(1, gpus_per_node=1, wall_ns=10 * S)
    for start in (S, 5 * S):
        planted.add("windows", start_ns=start, end_ns=start + 100 * MS, rank=0)
        planted.kernel(0, "solve", start, 100 * MS, launch=start)
    result = analyse(planted)
    assert result["findings"] == [] and result["efficiency"]["gpu"]["parallel"] == 1


def test_nccl_kernels_wait_for_the_last_rank(analyse):
    planted = Synthetic(2, gpus_per_node=2)
    for rank, ready in enumerate([40 * MS, 90 * MS]):
        planted.kernel(rank, "backward", 0, ready)
        planted.event(rank, "ncclAllReduce", "nccl", MS, MS, comm=0, sequence=0)
        planted.kernel(rank, "ncclDevKernel_AllReduce", ready, 95 * MS - ready, launch=MS + US)
    result = analyse(planted)
    assert kinds(result) == ["late-arrival"]
    assert cause(result, "name", "cost_ns") == ("late-arrival", [1], "ncclAllReduce", 50 * MS)
    assert "in kernel backward" in " ".join(result["findings"][0]["evidence"])


def test_a_rank_with_two_gpus_does_not_wait_for_itself(analyse):
    planted = Synthetic(1, gpus_per_node=1)
    comm = planted.comm("both GPUs", [0, 0])
    for stream, ready in enumerate([10 * MS, 90 * MS]):
        planted.kernel(0, "backward", 0, ready, stream=stream)
        planted.kernel(0, "ncclDevKernel", ready, 95 * MS - ready, stream=stream, comm=comm,
                       sequence=0)
    assert analyse(planted)["waits"] == []


def three_kernels_a_step(slowdowns):
    """`slowdowns` is for each of rank 2's kernels."""
    planted = Synthetic(4, gpus_per_node=4)
    for rank, step, kernel in itertools.product(range(4), range(5), range(3)):
        length = 10 * MS * (slowdowns[kernel] if rank == 2 else 1)
        planted.kernel(rank, f"kernel{kernel}", (3 * step + kernel) * 13 * MS, length)
    return planted


def test_a_gpu_that_is_slow_at_most_kernels_is_named_with_the_reason(analyse):
    planted = three_kernels_a_step([1.2, 1.2, 1.2])
    for gpu in range(4):
        planted.metric("gpu.throttled", [(0, 0), (MS, 100 * (gpu == 2))], part="thermal", gpu=gpu)
        planted.metric("gpu.sm_clock", [(0, 1200 if gpu == 2 else 1500)], gpu=gpu)
    [finding] = [it for it in analyse(planted)["findings"] if it["kind"] == "gpu-slow"]
    assert finding["ranks"] == [2] and "takes 20% longer" in finding["text"]
    assert finding["evidence"][:2] == [
        "It was throttled (thermal) in 50% of samples; the others in 0%.",
        "Its clock averaged 1200 MHz; the others' 1500 MHz."]


def test_a_gpu_with_more_work_in_one_kernel_is_not_slow(analyse):
    assert "gpu-slow" in kinds(analyse(three_kernels_a_step([1.2, 1.2, 1.2])))
    assert "gpu-slow" not in kinds(analyse(three_kernels_a_step([1.3, 1, 1])))


@pytest.mark.parametrize("ranks, nodes, found", [(8, 1, [[2, 3]]), (6, 2, [])])
def test_a_slow_link_stands_out_unless_it_alone_leaves_its_node(analyse, ranks, nodes, found):
    planted = Synthetic(ranks, nodes, gpus_per_node=ranks // nodes)
    for first in range(0, ranks, 2):
        comm = planted.comm("NCCL", [first, first + 1])
        for rank, step in itertools.product([first, first + 1], range(5)):
            start = step * 10 * MS
            planted.event(rank, "ncclAllGather", "nccl", start, 9 * US, comm=comm, sequence=step,
                          bytes=10**7)
            planted.kernel(rank, "ncclDevKernel", start + 10 * US, (8 if first == 2 else 2) * MS,
                           launch=start + US)
    result = analyse(planted)
    assert [it["ranks"] for it in result["findings"] if it["kind"] == "slow-link"] == found
    slowest = result["gpu"]["bandwidth"][0]
    assert (slowest["bytes"], slowest["algorithm_bytes_per_s"], slowest["bus_bytes_per_s"]) == (
        2 * 10**7, 2.5e9, 1.25e9)


def test_unnumbered_kernels_of_separate_groups_do_not_wait_for_each_other(analyse):
    planted = Synthetic(4, gpus_per_node=4)
    for rank, (start, end) in enumerate([(0, 10), (0, 10), (1, 18), (8, 18)]):
        planted.kernel(rank, "ncclDevKernel", start * MS, (end - start) * MS)
    assert [rank["waited_ns"] for rank in analyse(planted)["ranks"]] == [0, 0, 7 * MS, 0]


def test_a_wait_behind_computing_is_no_loss(analyse):
    planted = Synthetic(2, gpus_per_node=2)
    for rank, start in enumerate([0, 90 * MS]):
        planted.kernel(rank, "layer", 0, 100 * MS)
        planted.kernel(rank, "ncclDevKernel", start, 95 * MS - start, stream=8, comm=0, sequence=0)
    result = analyse(planted)
    assert result["ranks"][0]["waited_ns"] == 90 * MS and kinds(result) == []


def test_a_kernel_that_seems_to_start_before_its_launch_keeps_its_call(analyse):
    planted = Synthetic(2, gpus_per_node=2)
    for rank, ready in enumerate([10 * MS, 90 * MS]):
        planted.event(rank, "ncclAllReduce", "nccl", ready, MS, comm=0, sequence=0)
        planted.kernel(rank, "ncclDevKernel", ready + US, 95 * MS - ready, launch=ready + 9 * US)
    assert analyse(planted)["waits"][0]["name"] == "ncclAllReduce"


def test_a_report_can_count_more_kernels_as_communication(tmp_path):
    planted = Synthetic(1, gpus_per_node=1)
    planted.kernel(0, "layer", 0, MS)
    planted.kernel(0, "our_exchange", MS, MS)
    path = planted.write(tmp_path / "planted.h5")
    assert [report(path, *options)["gpu"]["devices"][0]["compute_ns"]
            for options in ([], ["--comm-kernels", "exchange"])] == [2 * MS, MS]


def hung(ranks, outcome="timeout"):
    return Synthetic(ranks, wall_ns=60 * S, outcome=outcome)


def test_a_deadlock_names_its_cycle(analyse):
    planted = hung(4)
    planted.pending(0, "MPI_Barrier", S, until=60 * S, comm=0)
    planted.pending(1, "MPI_Barrier", S, until=60 * S, comm=0)
    planted.pending(2, "MPI_Recv", 2 * S, until=60 * S, peer=3, tag=7, comm=0)
    planted.pending(3, "MPI_Irecv", 2 * S, peer=2, tag=8, comm=0)
    planted.pending(3, "MPI_Wait", 3 * S, until=60 * S)
    result = analyse(planted)
    assert kinds(result) == ["deadlock"]
    assert result["ending"]["cycle"] == [2, 3]
    assert result["findings"][0]["text"] == (
        "Deadlock: rank 2 waits in MPI_Recv (tag 7, MPI_COMM_WORLD) for rank 3, which waits in "
        "MPI_Wait (MPI_Irecv, tag 8, MPI_COMM_WORLD) for rank 2. Nothing moved for 57.0 s.")
    assert [result["ending"]["blocked"][0][key] for key in ("ranks", "waits_for")] == [
        [0, 1], [2, 3]]


def test_mismatched_collectives_are_a_deadlock(analyse):
    planted = hung(3)
    for rank, call in enumerate(["MPI_Allreduce", "MPI_Allreduce", "MPI_Barrier"]):
        planted.pending(rank, call, S, comm=0)
    assert cause(analyse(planted)) == ("deadlock", [0, 2])


def test_ranks_killed_in_mid_exchange_are_not_a_deadlock(analyse):
    planted = hung(2)
    for rank in range(2):
        planted.pending(rank, "MPI_Sendrecv", 60 * S - US, peer=1 - rank, tag=0, comm=0)
    result = analyse(planted)
    assert kinds(result) == ["ended-early"] and result["ending"]["cycle"] == []


def test_a_hang_is_traced_to_the_rank_that_never_came(analyse):
    planted = hung(3)
    planted.pending(0, "MPI_Recv", S, peer=1, tag=0, comm=0)
    planted.pending(1, "MPI_Recv", 2 * S, peer=ANY, tag=0, comm=0)
    planted.range(2, "read mesh", 0, 60 * S, flag_bits=UNFINISHED)
    assert cause(analyse(planted), "phase") == ("hang", [2], "read mesh")


def test_a_crash_is_named_before_those_who_waited_for_it(analyse):
    planted = hung(2, "failed")
    planted.tables["ranks"][0].update(signal=15)
    planted.tables["ranks"][1].update(signal=11, end_ns=50 * S)
    planted.pending(0, "MPI_Allreduce", 50 * S, comm=0)
    result = analyse(planted)
    assert cause(result, "evidence") == (
        "ended-early", [1], ["Rank 0 waited for it in MPI_Allreduce (MPI_COMM_WORLD)."])
    assert "signal 11" in result["findings"][0]["text"]


def test_with_no_status_known_the_first_rank_to_end_is_named(analyse):
    planted = hung(3, "failed")
    for rank, row in enumerate(planted.tables["ranks"]):
        row.update(exit_code=-1, signal=-1, end_ns=60 * S - (rank == 2) * 100 * MS)
    assert cause(analyse(planted)) == ("ended-early", [2])


def test_the_rank_that_aborted_is_named_though_all_ended_together(analyse):
    planted = hung(2, "failed")
    planted.tables["ranks"][0].update(exit_code=-1, signal=-1)
    planted.tables["ranks"][1].update(exit_code=3, signal=-1)
    planted.pending(0, "MPI_Barrier", S, comm=0)
    planted.mpi(1, "MPI_Abort", 59 * S, S, flag_bits=UNFINISHED)
    assert "rank 1 on node1 called MPI_Abort with status 3 at 59.0 s" in (
        analyse(planted)["findings"][0]["text"])


def test_a_rank_that_died_just_before_the_end_is_not_said_to_be_computing(analyse):
    planted = hung(2, "failed")
    for rank, row in enumerate(planted.tables["ranks"]):
        row.update(exit_code=-1, signal=-1, end_ns=60 * S - rank * S)
    planted.pending(0, "MPI_Barrier", S, comm=0)
    assert analyse(planted)["findings"][0]["text"].endswith("which ended abruptly at 59.0 s.")


def test_the_launches_of_a_script_add_up(analyse):
    planted = Synthetic(2, wall_ns=20 * S)
    for start in (0, 10 * S):
        for rank in range(2):
            planted.mpi(rank, "MPI_Init", start, S)
            planted.mpi(rank, "MPI_Finalize", start + 5 * S, S)
        planted.collective("MPI_Barrier", [start + 3 * S, start + 5 * S - US], start + 5 * S)
    result = analyse(planted)
    assert result["efficiency"]["cpu"]["time_ns"] == 8 * S
    assert [finding["share"] for finding in result["findings"] if finding["ranks"]] == [
        approx(0.25, abs=0.001)]


def test_waits_that_the_timeline_cannot_show_are_not_called_transfer(analyse):
    planted = stepped(lambda rank, step: (50 if rank == step % 2 else 1) * MS, ranks=2)
    planted.tables["ranks"][1].update(traced=0)
    (text,) = [finding["text"] for finding in analyse(planted)["findings"]
               if finding["kind"] == "communication"]
    assert "including waits that the timeline does not show" in text


def test_a_rank_on_a_lost_node_is_not_said_to_be_computing(analyse):
    planted = hung(2, "node_fail")
    planted.tables["ranks"][1].update(exit_code=-1, signal=-1)
    planted.pending(0, "MPI_Barrier", S, comm=0)
    assert analyse(planted)["findings"][0]["text"].endswith("which was lost with node node1.")


def test_four_thousand_ranks_fit_a_terminal(tmp_path):
    planted = stepped(lambda rank, step: (15 if rank == 1234 else 10) * MS, ranks=4000, nodes=100,
                      steps=1)
    for rank in range(4000):
        planted.note("placement-shared-cpus", f"rank {rank} shares its CPUs", rank=rank)
    lines = report_text(planted.write(tmp_path / "large.h5")).splitlines()
    assert len(lines) < 60 and max(map(len, lines)) <= 100
    assert lines[4].startswith("  1. Rank 1234 reaches MPI_Allreduce last")
