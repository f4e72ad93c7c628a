"""Public traces from real GPUs, imported and replayed. Nothing here runs on a GPU."""

import json

import pytest
from pytest import approx

from harness import RANKSCOPE, run
from replay import real_traces, replay, scripts_of
from reporting import report

# Each trace's files, and the keys of its GPUs in expected.json where those differ.
TRACES = {
    "dlrm": ("dlrm-8-ranks/*.tar.gz", [f"dlrm-8-ranks#rank{rank}" for rank in range(8)]),
    "nsight": ("nsys-2-ranks/*.xz",
               [f"nsys-2-ranks/mfu_2gpu_before.sqlite#gpu{gpu}" for gpu in "01"]),
    "two-of-128": ("hta/trace_filter/*.gz", None),
    "with-details": ("hta/nccl_parser_config/*.gz", None),
    "vllm": ("vllm/*.gz", None),
    **{name: (f"hta/critical_path/{name}/*.gz", None)
       for name in ("cuda_event_sync", "cuda_event_sync_multi_stream", "alexnet", "simple_add")},
}
LONG = ("alexnet", "simple_add")


def files_of(trace):
    return sorted(real_traces().glob(TRACES[trace][0]))


def imported(folder, *files):
    run(RANKSCOPE, "import", *files, "-o", folder / "imported.h5")
    return report(folder / "imported.h5")


def assert_as_expected(trace, result):
    folder = real_traces()
    known = json.loads((folder / "expected.json").read_text())
    keys = TRACES[trace][1] or [str(file.relative_to(folder)) for file in files_of(trace)]
    devices = sorted(result["gpu"]["devices"], key=lambda device: device["ranks"])
    for key, device in zip(keys, devices, strict=True):
        expected, rank = known[key], result["ranks"][device["ranks"][0]]
        for figure in ("compute_ns", "active_ns"):
            assert device[figure] == approx(expected[figure], rel=1e-3), key
        for ours, theirs in (("waited_ns", "waited_for_peer_ns"),
                             ("caused_ns", "made_others_wait_ns")):
            assert rank[ours] == approx(expected.get(theirs, rank[ours]), rel=0.05)


@pytest.mark.parametrize("trace", TRACES)
def test_an_import_has_the_known_figures(tmp_path, trace):
    assert_as_expected(trace, imported(tmp_path, *files_of(trace)))


@pytest.mark.parametrize("trace", [
    pytest.param(trace, marks=[pytest.mark.slow] if trace in LONG else []) for trace in TRACES])
def test_a_replay_has_the_known_figures(tmp_path, trace):
    recorded = replay(tmp_path, scripts_of(files_of(trace), tmp_path))
    assert recorded.attrs["status"] == "complete"
    assert_as_expected(trace, report(recorded.path))


def test_the_last_rank_of_a_real_step_is_the_first_finding(tmp_path):
    finding = imported(tmp_path, *files_of("dlrm"))["findings"][0]
    assert (finding["kind"], finding["ranks"]) == ("late-arrival", [7])
    assert finding["cost_ns"] == 35_552_000
    assert "last in 5 of 8 rounds, costing the other 7 ranks 35.6 ms" in finding["text"]


@pytest.mark.parametrize("dumps, culprits",
                         [("lock_gil_1st", [9, 14]), ("gpu_error_1st", [12, 14])])
def test_a_real_hang_names_its_culprits(tmp_path, dumps, culprits):
    finding = imported(tmp_path, real_traces() / "hangs" / f"{dumps}.json.gz")["findings"][0]
    assert (finding["kind"], finding["ranks"]) == ("hang", culprits)
    assert "never entered" in finding["text"] and "nccl:all_to_all" in finding["text"]
