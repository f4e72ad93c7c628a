"""NVTX from real clients: C, C++, Python's nvtx package and NCCL."""

import math

import pytest

from harness import PROGRAMS, SOURCE, profile, program

PYTHON = SOURCE / ".deps" / "nvtx" / "bin" / "python"
NO_TOOLKIT = "it needs the CUDA Toolkit"


def play(folder, scene, *arguments, **options):
    recorded, _ = profile(folder, program("nvtx_c", NO_TOOLKIT), scene, *arguments, **options)
    return recorded, recorded.events()


def test_every_kind_of_string(tmp_path):
    recorded, events = play(tmp_path, "strings")
    assert list(zip(events["text"], events["domain"], events["nvtx_category"])) == [
        ("ascii", "", ""), ("exactly8", "", ""), ("wide é世🚀", "", ""),
        ("bad wide \ufffd", "", ""), ("bad \ufffd\ufffd bytes", "", ""), ("(unnamed)", "", ""),
        ("(unnamed)", "", ""), ("x" * 4096, "", ""), ("wide push", "", ""), ("wide start", "", ""),
        ("registered", "domäne", ""), ("registered wide", "domäne", ""), ("wide attribute", "", ""),
        ("categorised", "", "io"), ("categorised", "domäne", "network"), ("categorised", "", "9")]
    assert set(events["category"]) == {"nvtx"}
    assert recorded.attrs["status"] == "complete"
    assert not [code for code in recorded.notes() if "gpu" in code or "cuda" in code]


def test_numeric_payloads(tmp_path):
    _, events = play(tmp_path, "numbers")
    assert list(events["payload"])[:-1] == [2.0**63, -2, 0.3, 4e9, -5, 6.5]
    assert math.isnan(events["payload"].iloc[-1])


def test_the_payload_extension(tmp_path):
    _, events = play(tmp_path, "extension")
    assert list(zip(events["text"], events["payload"].fillna(0))) == [
        ("marked", 1.5), ("pushed", 3.5), ("renamed at its end", 4.5), ("cut short", 0),
        ("(unnamed)", 0)]
    assert not events["flag_bits"].any()


def test_phases_nest_across_domains(tmp_path):
    recorded, events = play(tmp_path, "nesting", 50)
    assert events.groupby(["text", "path"]).size().to_dict() == {
        ("step", ""): 50, ("solve", "step"): 50, ("factor", "step/solve"): 50,
        ("pivot", "step/solve/factor"): 50, ("output", "step"): 50}
    totals = recorded.named("summary").set_index("text")
    assert totals["self_ns"].sum() == totals["total_ns"]["step"]


def test_ranges_of_two_domains_may_overlap(tmp_path):
    recorded, events = play(tmp_path, "overlapping")
    assert events.set_index("text")["path"].to_dict() == {
        "first": "", "second": "", "inside second alone": "second"}
    assert "nvtx-unmatched-pop" in recorded.notes()


def test_ranges_cross_threads_and_threads_have_names(tmp_path):
    recorded, events = play(tmp_path, "threads")
    tracks = recorded.table("tracks")
    assert sorted(tracks["label"]) == ["finisher", "leaver", "main"]
    assert [(event.text, tracks["label"][event.track], event.path, event.flag_bits)
            for event in events.itertuples()] == [
        ("crossing", "main", "", 0), ("in no phase", "main", "", 0), ("left open", "leaver", "", 1)]


def test_a_forked_child_keeps_registrations_and_repeats_nothing(tmp_path):
    recorded, events = play(tmp_path, "forks")
    assert events["text"].value_counts().to_dict() == {
        "in both": 2, "around the fork": 1, "started before the fork": 1}
    both = events[events["text"] == "in both"]
    assert set(zip(both["domain"], both["nvtx_category"])) == {("inherited", "kept")}
    assert recorded.table("tracks")["process"][both["track"]].nunique() == 2
    assert set(events["rank"]) == {0} and not events["flag_bits"].any()


def test_ranges_open_at_a_kill_are_unfinished(tmp_path):
    _, events = play(tmp_path, "killed", status=None)
    assert list(zip(events["text"], events["path"], events["flag_bits"])) == [
        ("started", "", 1), ("outer", "", 1), ("inner", "outer", 1)]


def test_a_capture_keeps_one_range_and_what_is_inside(tmp_path):
    recorded, events = play(tmp_path, "nesting", 10, options=["--capture", "nvtx:solve:3:1"])
    assert list(events["text"]) == ["step", "solve", "factor", "pivot"]
    assert recorded.calls(0, "summary")["solve"] == 10


def test_endless_names_are_capped_and_their_events_kept(tmp_path):
    recorded, events = play(tmp_path, "distinct-names", 70_000)
    assert len(events) == 70_000 and events["text"].nunique() < 70_000
    assert "table-cap" in recorded.notes()


def test_ranges_that_are_never_popped_are_counted(tmp_path):
    recorded, _ = profile(tmp_path, program("nvtx_c", NO_TOOLKIT), "never-pops", 5000)
    assert recorded.calls(0)["deeper"] + recorded.table("ranks")["lost_events"][0] == 5000
    assert "nvtx-too-many-open" in recorded.notes()


def test_nvtx_loads_the_recorder_where_the_preload_was_dropped(tmp_path):
    client = program("nvtx_c", NO_TOOLKIT)
    recorded, _ = profile(tmp_path, "env", "-u", "LD_PRELOAD", client, "nesting", 3)
    assert recorded.calls(0)["step"] == 3


def test_nothing_is_recorded_unless_asked(tmp_path):
    _, events = play(tmp_path, "numbers", options=["--trace", "mpi"])
    assert events.empty


def test_the_cpp_interface(tmp_path):
    events = profile(tmp_path, program("nvtx_cpp", NO_TOOLKIT))[0].events()
    assert list(events["text"]) == ["whole run", *["iterate", "checkpoint"] * 3]
    assert [(event.domain, event.nvtx_category, event.path, event.payload)
            for event in events[events["text"] == "checkpoint"].itertuples()] == [
        ("solver", "io", "iterate", step) for step in range(3)]


@pytest.mark.skipif(not PYTHON.exists(), reason="Python's nvtx package is not in .deps/nvtx")
def test_the_python_package(tmp_path):
    script = """if True:
        import multiprocessing, nvtx
        @nvtx.annotate("step", domain="model", category="train")
        def step(number):
            with nvtx.annotate("époque", payload=number):
                nvtx.mark("mark")
        step(1)
        child = multiprocessing.get_context("fork").Process(target=step, args=(2,))
        started = nvtx.start_range("child")
        child.start()
        child.join()
        nvtx.end_range(started)"""
    events = profile(tmp_path, PYTHON, "-c", script)[0].events().fillna(0)

    def step(number):
        return [("step", "model", "train", "", 0), ("époque", "", "", "step", number),
                ("mark", "", "", "step/époque", 0)]

    assert list(events[["text", "domain", "nvtx_category", "path", "payload"]].itertuples(
        index=False, name=None)) == [*step(1), ("child", "", "", "", 0), *step(2)]


@pytest.mark.skipif(not (PROGRAMS / "nvtx_nccl").exists(), reason="there is no libnccl")
def test_the_real_nccl(tmp_path):
    recorded, _ = profile(tmp_path, PROGRAMS / "nvtx_nccl")
    events = recorded.events()
    assert set(zip(events["category"], events["domain"])) == {("nccl", "NCCL")}
    calls = events[events["path"] == ""]
    first, second = calls["comm"].iloc[2:4]
    assert first != second and set(recorded.table("comms")["label"]) == {"NCCL"}
    assert list(zip(calls["text"], calls["bytes"], calls["comm"], calls["sequence"])) == [
        ("ncclGroupStart", -1, -1, -1), ("ncclGroupEnd", -1, -1, -1),
        ("ncclAllReduce", 4000, first, 0), ("ncclAllGather", 1600, second, 0),
        ("ncclSend", 30, first, -1), ("ncclBroadcast", 16, first, 1),
        ("ncclReduceScatter", 10, -1, -1)]
