"""MPI and simulated kernels from two nodes, through srun into one file."""

from cluster import Cluster
from harness import Profile, program

STEPS = 20


def test_every_kernel_of_four_ranks_joins_its_launch():
    training = program("simulated_training", "it needs the CUDA Toolkit")
    with Cluster(nodes=2, clock_offsets={"node2": 1000}) as cluster:
        folder = cluster.folder("training")
        cluster.run("srun", "--profile=all", "--mpi=pmix", "-N2", "-n4", "--ntasks-per-node=2",
                    "--overcommit", training, STEPS, cwd=folder,
                    env={"SIMULATED_CUPTI": "disorder"})
        [path] = folder.glob("*.h5")
        recorded = Profile(path)
        events = recorded.events()
        tracks = recorded.table("tracks").join(recorded.table("topology/gpus"), on="gpu")
        members = recorded.table("comm_members")
        nodes = recorded.table("ranks")["node"]
    assert recorded.attrs["status"] == "complete"
    assert events["start_ns"].is_monotonic_increasing
    assert events["start_ns"].between(0, recorded.run["wall_ns"]).all()

    kernels = events[events["category"] == "kernel"]
    assert kernels.groupby(["rank", "path"]).size().to_dict() == {
        (rank, path): count * STEPS
        for rank in range(4) for path, count in (("forward", 10), ("ncclAllReduce", 1))}
    joined = kernels.merge(events[events["text"] == "cudaLaunchKernel"], on="correlation",
                           suffixes=("", "_launch"), validate="one_to_one")
    assert len(joined) == len(kernels)
    assert (joined["rank"] == joined["rank_launch"]).all()
    assert (joined["start_ns"] > joined["start_ns_launch"]).all()

    streams = tracks[tracks["kind"] == "stream"].sort_values("rank")
    assert [uuid[-4:] for uuid in streams["uuid"]] == ["3100", "3101", "3200", "3201"]
    assert list(streams["node"]) == list(nodes)

    assert (events["text"] == "MPI_Allreduce").sum() == 4 * STEPS
    collectives = events[events["text"] == "ncclAllReduce"]
    [comm] = set(collectives["comm"])
    assert collectives.groupby("sequence")["rank"].nunique().to_dict() == dict.fromkeys(
        range(STEPS), 4)
    assert members[members["comm"] == comm].set_index("comm_rank")["rank"].to_dict() == {
        0: 3, 1: 2, 2: 1, 3: 0}
    assert set(events[events["text"] == "ncclSend"]["peer"]) == {3}
