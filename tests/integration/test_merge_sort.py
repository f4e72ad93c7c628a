"""The distributed sort, message matching and the collective write, on generated parts."""

import h5py
import numpy as np
import pandas as pd
import pytest

from harness import LIBRARIES, Profile, mpirun, run
from parts import MESSAGE_ONLY, RECEIVE, SEND, WRITER, Part, S

# So little that a hundred thousand events need scratch files, two merge passes and many rounds.
TIGHT = ["--memory", 1]


def merge(parts, output, writers, *options, **run_options):
    command = [WRITER, "--output", output, *options, parts]
    run(*(mpirun(writers, *command) if writers > 1 else command), **run_options)
    return Profile(output)


def scatter(folder, starts_by_rank, seed=0):
    """Two ranks a node, each event with a `bytes` of its own. Gives the timeline to expect."""
    random = np.random.default_rng(seed)
    frames, first = [], 0
    for node in range(len(starts_by_rank) // 2):
        offset = node * 1000 * S
        with Part(folder, [2 * node, 2 * node + 1], index=node, offset=offset) as part:
            for track in (0, 1):
                starts = starts_by_rank[2 * node + track]
                columns = {"duration_ns": random.integers(0, 3, len(starts)) * 5000,
                           "bytes": first + np.arange(len(starts)),
                           "name": random.integers(0, 2, len(starts))}
                first += len(starts)
                part.events(start_ns=starts + offset, track=track, **columns)
                columns.update(start_ns=starts, rank=2 * node + track)
                frames.append(pd.DataFrame(columns))
    return pd.concat(frames).sort_values(
        ["start_ns", "rank", "duration_ns", "bytes"], ascending=[True, True, False, True])


def assert_timeline(profile, expected):
    timeline = profile.table("timeline")
    for column in expected:
        np.testing.assert_array_equal(timeline[column], expected[column], column)
    assert (timeline["track"] == timeline["rank"]).all()
    assert (timeline["calls"] == 1).all() and (timeline["correlation"] == -1).all()
    assert profile.attrs["status"] == "complete"
    index = profile.table("timeline_index")
    ends = np.maximum.reduceat(timeline.eval("start_ns + duration_ns").values, index["row"])
    assert index["row"][0] == 0
    np.testing.assert_array_equal(index["start_ns"], timeline["start_ns"][index["row"]])
    np.testing.assert_array_equal(index["block_end_ns"], ends)
    np.testing.assert_array_equal(index["max_end_ns"], np.maximum.accumulate(ends))


@pytest.fixture(scope="module")
def shuffled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shuffled")
    random = np.random.default_rng(1)
    return folder, scatter(folder, [random.integers(0, 200_000, 25_000) for _ in range(4)])


@pytest.mark.parametrize("writers, options", [(1, []), (1, TIGHT), (2, []), (3, TIGHT)])
def test_any_number_of_writers_and_any_memory_give_one_order(shuffled, tmp_path, writers, options):
    parts, expected = shuffled
    profile = merge(parts, tmp_path / "out.h5", writers, *options)
    assert_timeline(profile, expected)
    assert profile.attrs["writers"] == min(writers, 2)
    assert [path.name for path in tmp_path.iterdir()] == ["out.h5"]


def test_more_events_bring_in_more_hdf5_writers(tmp_path):
    random = np.random.default_rng(4)
    expected = scatter(tmp_path / "parts", [random.integers(0, 10**9, 200_000) for _ in range(4)])
    profile = merge(tmp_path / "parts", tmp_path / "out.h5", 5)
    assert_timeline(profile, expected)
    assert profile.attrs["writers"] == 3


SKEWS = {
    "one rank has nine tenths": [np.arange(count) * (600_000 // count)
                                 for count in (2000, 54_000, 2000, 2000)],
    "all at one instant": [np.full(15_000, 7)] * 4,
    "one node after the other": [np.arange(15_000) + rank * 15_000 for rank in range(4)],
}


@pytest.mark.parametrize("skew", SKEWS)
def test_each_writer_writes_an_equal_share_collectively_however_skewed(tmp_path, skew):
    expected = scatter(tmp_path / "parts", SKEWS[skew])
    profile = merge(tmp_path / "parts", tmp_path / "out.h5", 2, *TIGHT, env={
        "LD_PRELOAD": str(LIBRARIES / "libwatch_mpi_io.so"), "WATCH_LOG": str(tmp_path / "log")})
    assert_timeline(profile, expected)
    logs = [pd.read_csv(tmp_path / f"log.{writer}", sep=" ", names=["kind", "bytes"])
            for writer in (0, 1)]
    first, second = (log[log["kind"] == "collective"]["bytes"].sum() for log in logs)
    with h5py.File(profile.path) as file:
        assert file["timeline/start_ns"].compression == "gzip"
        stored = sum(data.id.get_storage_size() for data in file["timeline"].values())
    assert first + second >= stored
    # Writer 0 also writes the fill values.
    assert second > 0.3 * (first + second)


def test_writers_that_see_only_their_own_node_share_its_part(shuffled, tmp_path):
    parts, expected = shuffled
    common = [WRITER, "--output", tmp_path / "out.h5", "--expect-writers", 3, *TIGHT, "--part"]
    result = run(*mpirun(1, *common, parts / "node1", "--partition", "1/2"), ":",
                 "-n", 1, *common, parts / "node0", "--partition", "0/1", ":",
                 "-n", 1, *common, parts / "node1", "--partition", "0/2")
    assert_timeline(Profile(tmp_path / "out.h5"), expected)
    assert f"wrote {tmp_path}/out.h5 (4 ranks, 2 nodes, 100,000 events, " in result.stderr
    assert sorted(path.name for path in (parts / "node1").iterdir()) == ["catalog", "events.0"]


@pytest.mark.parametrize("pml", ["ucx", "ob1"])
def test_transport_is_what_open_mpi_selected(shuffled, tmp_path, pml):
    other = {"ucx": "ob1", "ob1": "ucx"}[pml]
    profile = merge(shuffled[0], tmp_path / "out.h5", 2, env={
        "OMPI_MCA_pml": f"^{other},cm", "OMPI_MCA_pml_ucx_tls": "any",
        "OMPI_MCA_pml_ucx_devices": "any"})
    assert profile.attrs["transport"] == pml


@pytest.mark.parametrize("writers, options", [(1, []), (3, TIGHT)])
def test_messages_pair_up_however_far_apart_their_ends_are(tmp_path, writers, options):
    random = np.random.default_rng(2)
    count = 40_000
    sent = pd.DataFrame({"source": random.integers(0, 4, count),
                         "dest": random.integers(0, 4, count),
                         "tag": random.integers(0, 3, count), "send_ns": np.arange(count) * 1000,
                         "bytes": random.integers(0, 1000, count)})
    sent["post_ns"] = np.where(random.random(count) < 0.5, sent["send_ns"] - 50,
                               random.integers(0, count * 1000, count))
    sent["recv_ns"] = np.maximum(sent["send_ns"], sent["post_ns"]) + 300
    sent["number"] = sent.groupby(["source", "dest", "tag"]).cumcount()
    fate = random.choice(["both", "send", "receive"], count, p=[0.96, 0.03, 0.01])
    timeline_rows = 0
    for rank in range(4):
        with Part(tmp_path / "parts", [rank], index=rank) as part:
            sends = sent[(sent["source"] == rank) & (fate != "receive")]
            part.events(start_ns=sends["send_ns"], peer=sends["dest"], tag=sends["tag"], comm=0,
                        bytes=sends["bytes"], message_index=sends["number"], role=SEND)
            receives = sent[(sent["dest"] == rank) & (fate != "send")]
            hidden = random.random(len(receives)) < 0.2
            part.events(start_ns=receives["post_ns"], received_ns=receives["recv_ns"], name=1,
                        peer=receives["source"], tag=receives["tag"], comm=0, role=RECEIVE,
                        message_index=receives["number"], flags=hidden * MESSAGE_ONLY)
            timeline_rows += len(sends) + (~hidden).sum()

    profile = merge(tmp_path / "parts", tmp_path / "out.h5", writers, *options)
    messages = profile.table("messages")
    for column in sent.columns.drop("number"):
        np.testing.assert_array_equal(messages[column], sent[fate == "both"][column], column)
    assert (messages["send_track"] == messages["source"]).all()
    assert (messages["recv_track"] == messages["dest"]).all()
    assert len(profile.table("timeline")) == timeline_rows
    note = profile.table("notes").set_index("code").loc["messages-unmatched"]
    assert note["severity"] == "warning"
    assert f"{sum(fate == 'send'):,} sends and {sum(fate == 'receive')} receives" in note["text"]


def test_metrics_and_samples_are_sorted_across_nodes(tmp_path):
    times = np.random.default_rng(3).permutation(30_000)
    for node in (0, 1):
        with Part(tmp_path / "parts", [node], index=node, offset=node * S) as part:
            part.catalog["stacks"] = [(0,)]
            mine = times[node::2]
            part.metrics(time_ns=mine + node * S, value=mine / 2, process=0)
            part.samples(time_ns=mine + node * S, weight_ns=mine * 3)
    profile = merge(tmp_path / "parts", tmp_path / "out.h5", 2, *TIGHT)
    metrics, samples = profile.table("metrics"), profile.table("samples")
    order = np.arange(len(times))
    np.testing.assert_array_equal(metrics[["time_ns", "value"]].T, [order, order / 2])
    np.testing.assert_array_equal(samples[["time_ns", "weight_ns"]].T, [order, order * 3])
    for column in (metrics["node"], metrics["rank"], samples["rank"], samples["track"]):
        np.testing.assert_array_equal(column, np.argsort(times) % 2)
