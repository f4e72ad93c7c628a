"""A real profile, of LAMMPS's melt example, against EZTrace's trace and in every view."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from browser import Browser
from harness import RANKSCOPE, mpirun, profile, run
from traces import PerfettoTrace, otf2_envelopes, otf2_events

MELT = Path("/usr/share/lammps/examples/melt/in.melt")
LAMMPS = ["lmp", "-in", MELT, "-log", "none"]
RANKS = 4

pytestmark = pytest.mark.skipif(not (MELT.exists() and shutil.which("lmp")),
                                reason="lammps and lammps-examples are not installed")


@pytest.fixture(scope="module")
def melt(tmp_path_factory):
    return profile(tmp_path_factory.mktemp("melt"), *mpirun(RANKS, *LAMMPS))[0]


def by_pair(rows, source, dest):
    """{(source, dest): (messages, bytes)}"""
    sizes = rows.groupby([source, dest])["bytes"]
    return {pair: (len(each), each.sum()) for pair, each in sizes}


def sends_by_pair(events):
    """The same from an OTF2 trace whose locations ascend with their ranks."""
    sends = otf2_envelopes(events, "MPI_SEND")
    locations = sorted({location for location, _, _ in sends})
    pairs = {}
    for location, dest, size in sends:
        messages, total = pairs.get((locations.index(location), dest), (0, 0))
        pairs[locations.index(location), dest] = (messages + 1, total + size)
    return pairs


def test_every_send_is_matched(melt):
    sends = melt.named("timeline").query("text in ('MPI_Send', 'MPI_Sendrecv')")
    messages = melt.table("messages")
    assert len(sends) > 1000 * RANKS
    assert Counter(zip(sends["rank"], sends["peer"], sends["start_ns"])) == Counter(
        zip(messages["source"], messages["dest"], messages["send_ns"]))
    assert (messages["recv_ns"] > messages["send_ns"]).all()
    traffic = melt.table("traffic").set_index(["source", "dest"])[["messages", "bytes"]]
    assert by_pair(messages, "source", "dest") == traffic.apply(tuple, axis=1).to_dict()


@pytest.mark.skipif(not shutil.which("eztrace"), reason="eztrace is not installed")
def test_bytes_per_pair_agree_with_eztrace(melt, tmp_path):
    run(*mpirun(RANKS, "eztrace", "-t", "openmpi", *LAMMPS), cwd=tmp_path)
    theirs = sends_by_pair(otf2_events(next(tmp_path.glob("*/*.otf2")), strict=False))
    # EZTrace 2.0 records MPI_Sendrecv as a call, without its message.
    exchanges = melt.named("timeline").query("text == 'MPI_Sendrecv'")
    in_exchange = set(zip(exchanges["rank"], exchanges["start_ns"]))
    messages = melt.table("messages")
    others = messages[[sent not in in_exchange
                       for sent in zip(messages["source"], messages["send_ns"])]]
    assert len(theirs) >= RANKS and by_pair(others, "source", "dest") == theirs


def test_otf2_print_accepts_the_export(melt, tmp_path):
    run(RANKSCOPE, "export", melt.path, "--format", "otf2", "-o", tmp_path / "melt.otf2")
    events = otf2_events(tmp_path / "melt.otf2")
    kinds = Counter(kind for kind, *_ in events)
    assert kinds["ENTER"] == kinds["LEAVE"] == len(melt.table("timeline", with_io=True))
    assert kinds["MPI_SEND"] == kinds["MPI_RECV"] == len(melt.table("messages"))


def test_perfetto_arrows_lie_inside_their_calls(melt, tmp_path):
    run(RANKSCOPE, "export", melt.path, "--format", "perfetto", "-o", tmp_path / "trace",
        "--ranks", "0-1")
    arrows = PerfettoTrace(tmp_path / "trace").flows.values()
    assert len(arrows) == len(melt.table("messages").query("source < 2 and dest < 2"))
    assert {(send.parent, receive.parent) for send, receive in arrows} == {
        ("MPI_Send", "MPI_Wait"), ("MPI_Sendrecv", "MPI_Sendrecv")}


def test_the_page_opens(melt, tmp_path):
    run(RANKSCOPE, "report", melt.path, "--html", tmp_path / "melt.html")
    with Browser() as browser:
        browser.open(tmp_path / "melt.html")
        assert "MPI_Allreduce" in browser.text("#time")
        assert "rank.cpu_time" in browser.text("#metrics")
        assert "NUMA node" in browser.text("#placement")
