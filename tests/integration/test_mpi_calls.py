"""What is recorded of MPI calls: peers, sizes, communicators, messages, polls and bad endings."""

import pytest

from harness import profile, run
from mpis import MPICH, NEWER, OPEN_MPI, each


def record(folder, mpi, ranks, case, **options):
    return profile(folder, *mpi.launch(ranks, mpi.program("mpi_cases"), case), **options)


def rows_of(result, rank, text=None):
    rows = result.named("timeline")
    rows = rows[(rows["rank"] == rank) & (rows["category"] == "mpi")]
    return rows if text is None else rows[rows["text"] == text]


@each(OPEN_MPI, MPICH, NEWER)
def test_each_receive_is_matched_with_the_send_it_really_took(tmp_path, mpi):
    result, output = record(tmp_path, mpi, 2, "matching")
    taken = [int(line) for line in output.stdout.split()]
    assert sorted(taken) == list(range(1, 21)) != taken

    # The nth send had n bytes, so its time alone says which message it is.
    messages = result.table("messages")
    messages["nth_send"] = messages["send_ns"].rank().astype(int)
    assert list(messages.sort_values(["post_ns", "send_ns"])["nth_send"]) == taken
    assert list(messages["bytes"]) == list(messages["nth_send"])
    assert set(zip(messages["source"], messages["dest"])) == {(0, 1)}
    assert (messages["recv_ns"] > messages[["send_ns", "post_ns"]].max(axis=1)).all()
    assert result.table("traffic").values.tolist() == [[210, 1, 20, 0]]
    assert result.table("pending").empty

    posted = rows_of(result, 1, "MPI_Irecv")[["peer", "tag", "bytes"]].values.tolist()
    assert posted[:8] == [[0, 1, 1], [0, 1, 2], [0, 1, 3], [0, 3, 6], [0, 2, 5],
                          [0, 1, -1], [-2, 1, -1], [0, 1, 7]]
    assert (rows_of(result, 1, "MPI_Wait")[["peer", "tag", "bytes"]] == -1).all(axis=None)


@each(OPEN_MPI, MPICH)
def test_collectives_have_the_documented_bytes_and_one_sequence(tmp_path, mpi):
    result, _ = record(tmp_path, mpi, 2, "collectives")
    expected = {  # bytes on each rank, and the root
        "Barrier": (-1, -1, -1), "Bcast": (12, 12, 1), "Reduce": (8, 8, 0),
        "Allreduce": (16, 16, -1), "Scan": (4, 4, -1), "Gather": (8, 8, 0), "Gatherv": (4, 8, 0),
        "Scatter": (16, 8, 0), "Scatterv": (12, 8, 0), "Allgather": (12, 12, -1),
        "Allgatherv": (4, 8, -1), "Alltoall": (24, 24, -1), "Alltoallv": (12, 12, -1),
        "Alltoallw": (9, 9, -1), "Reduce_scatter": (12, 12, -1),
        "Reduce_scatter_block": (16, 16, -1), "Iallreduce": (20, 20, -1),
        "Cart_create": (-1, -1, -1), "Neighbor_alltoall": (24, 24, -1)}
    for rank in (0, 1):
        rows = rows_of(result, rank).query("sequence >= 0")
        assert rows[["text", "bytes", "peer"]].values.tolist() == [
            [f"MPI_{name}", values[rank], values[2]] for name, values in expected.items()]
        assert list(rows["sequence"]) == [*range(18), 0]
    assert len(result.table("comms")) == 2


@each(OPEN_MPI, MPICH)
def test_peers_are_world_ranks_in_every_kind_of_communicator(tmp_path, mpi):
    result, _ = record(tmp_path, mpi, 4, "communicators")
    messages = result.table("messages")
    partners = {1: [2, 3, 0, 1], 2: [2, 3, 0, 1], 3: [1, 0, 3, 2], 4: [3, 2, 1, 0],
                5: [3, None, None, 0], 6: [1, 0, 3, 2], 7: [0, 1, 2, 3],
                8: [3, 2, 1, 0], 9: [2, 3, 0, 1]}
    assert sorted(messages[["tag", "source", "dest"]].values.tolist()) == [
        [tag, source, dest] for tag, dests in partners.items()
        for source, dest in enumerate(dests) if dest is not None]

    members = result.table("comm_members").sort_values("comm_rank")
    members = members.groupby("comm")["rank"].agg(list)
    used = messages.groupby("tag")["comm"].agg(lambda comms: sorted(members[comms.unique()]))
    assert used.to_dict() == {
        1: [[2, 0], [3, 1]], 2: [[2, 0], [3, 1]], 3: [[2, 0, 3, 1]], 4: [[2, 0, 3, 1]],
        5: [[3, 0]], 6: [[0, 1, 2, 3]], 7: [[0], [1], [2], [3]], 8: [[3, 2, 1, 0]],
        9: [[0, 1, 3, 2]]}
    assert (messages.groupby("comm")["tag"].nunique() == 1).all()
    comms = result.table("comms")
    assert list(comms["member_count"]) == list(members.map(len))
    assert members[comms.index[comms["label"] == "odd"]].tolist() == [[3, 1]]


@each(OPEN_MPI, MPICH)
def test_one_sided_and_file_calls_hide_the_calls_made_inside_them(tmp_path, mpi):
    result, _ = record(tmp_path, mpi, 2, "windows_and_files")
    for rank in (0, 1):
        assert list(rows_of(result, rank)["text"].str[4:]) == [
            "Init_thread", "Comm_split", "Win_allocate", "Win_fence", "Put", "Win_fence",
            "Win_free", "File_open", "File_write_at_all", "File_close", "Finalize"]
        assert rows_of(result, rank, "MPI_Put")[["peer", "bytes"]].values.tolist() == [
            [1 - rank, 12]]
        assert list(rows_of(result, rank, "MPI_File_write_at_all")["bytes"]) == [8]


@each(OPEN_MPI, MPICH)
def test_threads_get_their_own_tracks_and_exact_counts(tmp_path, mpi):
    result, _ = record(tmp_path, mpi, 1, "threads")
    for text in ("MPI_Irecv", "MPI_Isend", "MPI_Waitall"):
        assert list(rows_of(result, 0, text).groupby("track").size()) == [100] * 3
    messages = result.table("messages")
    assert len(messages) == 300 and (messages["send_track"] == messages["recv_track"]).all()
    assert (messages["post_ns"] < messages["send_ns"]).all()
    assert (messages["send_ns"] < messages["recv_ns"]).all()


def test_persistent_collectives_isendrecv_and_large_counts(tmp_path):
    result, _ = record(tmp_path, MPICH, 1, "newer_calls")
    assert rows_of(result, 0).query("bytes >= 0")[["text", "bytes"]].values.tolist() == [
        ["MPI_Start", 12], ["MPI_Start", 12], ["MPI_Bcast_c", 4], ["MPI_Isendrecv", 8],
        ["MPI_Irecv_c", 16], ["MPI_Isend_c", 16]]
    assert list(result.table("messages")["bytes"]) == [8, 16]


def test_unsuccessful_polls_share_rows_and_are_counted_exactly(tmp_path):
    result, _ = record(tmp_path, OPEN_MPI, 1, "polls", env={"OMPI_MCA_mpi_yield_when_idle": "0"})
    for table in ("timeline", "summary"):
        calls = result.calls(0, table)
        assert (calls["MPI_Test"], calls["MPI_Iprobe"]) == (20008, 20000)
    rows = rows_of(result, 0)
    assert len(rows) < 1000
    assert list(rows["calls"][-3:]) == [1, 7, 1]
    ends = rows["start_ns"] + rows["duration_ns"]
    assert (ends.values[:-1] <= rows["start_ns"].values[1:]).all()
    assert len(result.table("messages")) == 1


def test_a_call_on_thousands_of_requests_is_one_row(tmp_path):
    result, _ = record(tmp_path, OPEN_MPI, 1, "many_requests")
    calls = result.calls(0)
    assert (calls["MPI_Startall"], calls["MPI_Waitall"]) == (1, 1)
    assert len(result.table("messages")) == 1500


def test_failing_calls_look_the_same_to_the_program(tmp_path):
    alone = run(*OPEN_MPI.launch(1, OPEN_MPI.program("mpi_cases"), "errors"))
    result, output = record(tmp_path, OPEN_MPI, 1, "errors")
    assert output.stdout == alone.stdout
    assert list(rows_of(result, 0, "MPI_Send")["bytes"]) == [-1, -1]
    # The truncated receive took a message, and the handler's longjmp() did not end the recording.
    assert len(result.table("messages")) == 2
    assert list(rows_of(result, 0)["text"][-3:]) == ["MPI_Ssend", "MPI_Barrier", "MPI_Finalize"]


@each(OPEN_MPI, MPICH)
def test_a_wait_that_fails_by_truncation_keeps_later_messages_matched(tmp_path, mpi):
    result, _ = record(tmp_path, mpi, 2, "truncations")
    assert list(result.table("messages").sort_values("post_ns")["bytes"]) == [8, 12, 16, 20, 24]


def test_calls_deeper_than_one_that_was_left_by_longjmp_are_recorded(tmp_path):
    result, _ = record(tmp_path, OPEN_MPI, 1, "deeper_after_escape")
    assert result.calls(0)["MPI_Bcast"] == 10


def test_freeing_other_datatypes_meanwhile_leaves_a_calls_bytes(tmp_path):
    result, _ = record(tmp_path, OPEN_MPI, 1, "threads_free_types")
    assert list(rows_of(result, 0, "MPI_Ssend")["bytes"]) == [8000]


def test_a_call_does_not_undo_another_threads_writes_to_the_callers_frame(tmp_path):
    result, _ = record(tmp_path, OPEN_MPI, 1, "threads_share_a_frame",
                       env={"OMPI_MCA_hwloc_base_binding_policy": "none"})
    assert result.calls(0)["MPI_Scan"] == 1


def test_killed_ranks_show_what_they_were_waiting_for(tmp_path):
    result, _ = record(tmp_path, OPEN_MPI, 2, "deadlock", status=None)
    pending = result.named("pending")[["rank", "text", "peer", "tag"]]
    assert sorted(pending.values.tolist()) == [
        [0, "MPI_Recv", 1, 5], [1, "MPI_Irecv", 0, 6], [1, "MPI_Wait", 0, 6]]
    unfinished = result.named("timeline").query("flag_bits == 1").sort_values("rank")
    assert list(unfinished["text"]) == ["MPI_Recv", "MPI_Wait"]
    assert result.calls(1)["MPI_Irecv"] == 1


def test_abort_is_recorded_with_its_code(tmp_path):
    result, _ = record(tmp_path, OPEN_MPI, 1, "abort", status=7)
    assert list(rows_of(result, 0, "MPI_Abort")["flag_bits"]) == [1]
    assert list(result.table("ranks")["exit_code"]) == [7]
    assert result.run["outcome"] == "failed"


def test_messages_pair_up_across_the_edge_of_a_capture(tmp_path):
    result, _ = record(tmp_path, OPEN_MPI, 1, "pcontrol", options=["--capture", "pcontrol"])
    assert result.calls(0) == {"MPI_Pcontrol": 2, "MPI_Recv": 2, "MPI_Isend": 1}
    messages = result.table("messages")
    assert list(messages["post_ns"]) == [rows_of(result, 0, "MPI_Recv")["start_ns"].iloc[1]]
    assert result.calls(0, "summary")["MPI_Isend"] == 3


@pytest.mark.parametrize("mpi", [OPEN_MPI, MPICH], ids=["named", "counted"])
def test_two_launches_in_one_step_have_two_worlds(tmp_path, mpi):
    launch = mpi.launch(2, mpi.program("mpi_cases"), "matching")
    result, _ = profile(tmp_path, "sh", "-c", '"$@" && "$@"', "sh", *launch)
    messages = result.table("messages")
    assert len(messages) == 40 and (messages["send_ns"] < messages["recv_ns"]).all()
    assert list(result.table("comms")["label"]).count("MPI_COMM_WORLD") == 2
