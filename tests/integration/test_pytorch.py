"""Unedited PyTorch programs, on real PyTorch and gloo, with default options."""

import json
from collections import Counter

import pytest
from pytest import approx

from harness import LIBRARIES, SOURCE, profile, program, run
from inside import cancelled, installed, line_of, place_of
from reporting import report, report_text

LOOPS = SOURCE / "tests/programs/pytorch/loops.py"
TRAIN = SOURCE / "tests/programs/pytorch/train.py"
# In a shared store, restarted workers can find the addresses of the dead ones, and hang.
ENV = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
       "SIMULATED_CUDA": str(LIBRARIES / "simulated/libcudart.so")}
slow = pytest.mark.slow

# The steps, evaluations, batches within steps, backward passes and optimizer calls of each loop.
SHAPES = {"epochs": (15, 0, 15, 15, 15), "accumulation": (3, 0, 12, 12, 3),
          "fetching_ahead": (3, 0, 11, 10, 3), "two_optimizers": (6, 0, 6, 12, 12),
          "evaluation": (8, 2, 8, 8, 8), "inner_evaluation": (8, 2, 8, 8, 8),
          "no_loader": (7, 0, 0, 7, 7), "no_optimizer": (5, 0, 5, 5, 0), "closure": (4, 0, 4, 4, 4),
          "closure_without_loader": (5, 0, 0, 5, 5), "repeated_closure": (4, 0, 4, 8, 8),
          "cycling": (8, 0, 8, 8, 8), "own_ranges": (3, 0, 3, 3, 3), "compiled": (6, 0, 6, 6, 6)}


@pytest.fixture(scope="module", params=["pytorch", pytest.param("pytorch-oldest", marks=slow),
                                        pytest.param("pytorch-newest", marks=slow)])
def environment(request):
    return request.param


class Loops:
    def __init__(self, folder, environment, *names, options=()):
        self.recorded, result = profile(folder, installed(environment), LOOPS, *names, env=ENV,
                                        options=options)
        lines = [json.loads(line) for line in result.stdout.splitlines() if line.startswith('["')]
        self.pids = {name: pid for name, pid, _ in lines}
        self.results = {name: value for name, _, value in lines}

    def events(self, name):
        tracks = self.recorded.table("tracks")
        events = self.recorded.events()
        events = events[events["track"].isin(tracks.index[tracks["id"] == self.pids[name]])]
        return events.assign(opens=(events["path"] + "/" + events["text"]).str.lstrip("/"))

    def counts(self, name):
        return Counter(self.events(name).query("category == 'pytorch'")["opens"])


@pytest.fixture(scope="module")
def loops(environment, tmp_path_factory):
    return Loops(tmp_path_factory.mktemp("loops"), environment, *SHAPES, "collectives", "profiled")


def torchrun(environment, *arguments, options=()):
    return [installed(environment, "torchrun"), "--standalone", "--local-addr", "127.0.0.1",
            "--rdzv-conf", "is_host=1", "--nproc-per-node", 2, *options, TRAIN, *arguments]


def train(folder, environment, *arguments, **options):
    return profile(folder, *torchrun(environment, *arguments, **options), env=ENV)[0]


def at(function, comment):
    return function, TRAIN.name, line_of(comment, TRAIN)


@pytest.mark.parametrize("shape", SHAPES)
def test_steps_are_counted_exactly(loops, shape):
    counts = loops.counts(shape)
    paths = ("step", "evaluation", "step/data", "step/backward", "step/optimizer")
    assert tuple(counts[path] for path in paths) == SHAPES[shape]
    steps = loops.events(shape).query("opens == 'step'")
    assert list(steps["payload"]) == list(range(len(steps))) and not steps["flag_bits"].any()


def test_parts_lie_inside_their_steps_and_apart_from_each_other(loops):
    for shape in SHAPES:
        events = loops.events(shape).query("domain == 'PyTorch'")
        events = events.eval("end = start_ns + duration_ns")
        steps, parts = events.query("opens == 'step'"), events.query("path == 'step'")
        assert (parts["start_ns"].values[1:] >= parts["end"].values[:-1]).all(), shape
        own = steps.iloc[steps["start_ns"].searchsorted(parts["start_ns"], side="right") - 1]
        assert (parts["end"].values <= own["end"].values).all(), shape


def test_the_programs_own_ranges_are_phases(loops):
    counts = loops.counts("own_ranges")
    assert (counts["epoch"], counts["step/forward/augment"], counts["step/log"]) == (1, 3, 3)


def test_compiling_is_a_phase_and_breaks_no_graph(loops):
    assert loops.counts("compiled")["step/forward/compile"] >= 1
    assert loops.results["compiled"][1]["unique_graphs"] == 1


def test_times_and_collectives_agree_with_torch_profiler_in_the_same_run(loops):
    ours = loops.events("profiled").groupby("opens")["duration_ns"].sum()
    assert len(loops.results["profiled"]) == 4
    for part, theirs in loops.results["profiled"].items():
        assert ours[f"step/{part}"] == approx(theirs, rel=0.05), part
    calls = loops.events("collectives").query("category == 'gloo' and text != 'gloo:wait'")
    assert Counter(calls["text"]) == loops.results["collectives"]


@pytest.mark.parametrize("fault, rank, phase, function, comment", [
    ("loader", 1, "step/data", "__getitem__", "slow read"),
    pytest.param("checkpoint", 0, "step/checkpoint", "save", "slow save", marks=slow),
    pytest.param("slow-rank", 1, "step", "work", "slow rank", marks=slow)])
def test_a_planted_fault_has_its_rank_phase_and_line(tmp_path, environment, fault, rank, phase,
                                                     function, comment):
    recorded = train(tmp_path, environment, fault)
    found = report(recorded.path)
    finding = found["findings"][0]
    assert (finding["ranks"], finding["phase"]) == ([rank], phase)
    assert place_of(finding)[1:] == at(function, comment)[1:] and function in finding["function"]
    assert found["training"]["steps"] == 20 and "20 steps." in report_text(recorded.path)
    if fault == "checkpoint":
        assert {(step["step"], step["rank"], step["part"])
                for step in found["training"]["slowest"][:4]} == {
                    (step, 0, "checkpoint") for step in (4, 9, 14, 19)}
    calls = recorded.events().query("category == 'gloo' and rank == 1 and path == 'step'")
    assert Counter(calls.query("text != 'gloo:wait'")["text"]) == {"gloo:all_reduce": 20,
                                                                   "gloo:barrier": 4}


def test_a_skipped_collective_of_another_group_names_the_rank_that_skipped(tmp_path, environment):
    recorded = cancelled(tmp_path, *torchrun(environment, "skip"), after="step 12", env=ENV)
    finding = report(recorded.path)["findings"][0]
    assert (finding["kind"], finding["ranks"], finding["phase"]) == ("deadlock", [1], "step")
    assert place_of(finding) == at("<module>", "metrics") and "in step 12" in finding["text"]


@slow
def test_a_rank_that_spins_is_named_with_its_line(tmp_path, environment):
    recorded = cancelled(tmp_path, *torchrun(environment, "spin"), after="step 12", env=ENV)
    finding = report(recorded.path)["findings"][0]
    assert (finding["kind"], finding["ranks"], finding["function"]) == ("hang", [1], "work")


@slow
@pytest.mark.parametrize("fault, steps, kind, comment", [
    ("none", 20, None, None), ("all-loaders", 20, "data-starved", "slow read"),
    ("all-checkpoints", 20, "checkpoint", "slow save"), ("gc", 60, "garbage-collection", None)])
def test_what_all_ranks_share_blames_none(tmp_path, fault, steps, kind, comment):
    findings = report(train(tmp_path, "pytorch", fault, steps).path)["findings"]
    assert [finding["ranks"] for finding in findings] == [[]] * len(findings)
    assert kind is None or findings[0]["kind"] == kind
    assert comment is None or findings[0]["line"] == line_of(comment, TRAIN)


@slow
def test_after_a_restart_the_steps_are_the_last_attempts(tmp_path):
    (tmp_path / "attempts").touch()
    found = report(train(tmp_path, "pytorch", "restart", options=["--max-restarts", 3]).path)
    assert found["training"]["steps"] == 20 and found["training"]["restarts"] >= 1
    assert found["run"]["outcome"] == "ok" and found["ending"] is None


@slow
def test_results_do_not_change(loops, environment, tmp_path):
    plain = run(installed(environment), LOOPS, "epochs", "compiled", cwd=tmp_path).stdout
    assert {name: value for name, _, value in map(json.loads, plain.splitlines())} == {
        name: loops.results[name] for name in ("epochs", "compiled")}


@slow
def test_recompilation_is_a_finding(tmp_path, environment):
    finding = report(Loops(tmp_path, environment, "recompiling").recorded.path)["findings"][0]
    assert (finding["kind"], finding["phase"]) == ("recompilation", "step/forward/compile")
    assert "6 times" in finding["text"]


@slow
def test_fsdp_a_compiled_optimizer_and_lightning(tmp_path):
    loops = Loops(tmp_path, "pytorch-newest", "sharded", "compiled_optimizer", "lightning")
    assert (loops.counts("sharded")["step"], loops.counts("compiled_optimizer")["step"]) == (4, 5)
    assert any("FSDP::" in path for path in loops.counts("sharded"))
    counts = loops.counts("lightning")
    assert counts["step"] == loops.results["lightning"] == 8
    assert [counts[f"step/{part}"] for part in ("forward", "backward", "optimizer")] == [16, 16, 8]
    assert counts["evaluation"] == 3


@slow
def test_simulated_gpu_work_belongs_to_the_part_that_launched_it(tmp_path):
    program("simulated_training", "it needs the CUDA Toolkit")
    kernels = Loops(tmp_path, "pytorch", "simulated_gpu").recorded.events().query(
        "category == 'kernel'")
    assert Counter(zip(kernels["text"], kernels["path"])) == {
        (part, f"step/{part}"): 5 for part in ("forward", "backward", "optimizer")}


@slow
def test_capture_selects_steps(tmp_path):
    loops = Loops(tmp_path, "pytorch", "evaluation", options=["--capture", "nvtx:step:3:3"])
    events = loops.events("evaluation")
    assert loops.counts("evaluation")["step/backward"] == 3
    assert {3, 4, 5} <= set(events.query("opens == 'step'")["payload"]) <= {2, 3, 4, 5, 6}


def test_an_untested_release_gets_a_note_and_is_left_alone(tmp_path):
    """The package is a stand-in."""
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "version.py").write_text("__version__ = '3.0.0'\n")
    (tmp_path / "module.c").write_text("int PyInit__C(void) { return 42; }\n")
    run("gcc", "-shared", "module.c", "-o", "torch/_C.so", cwd=tmp_path)
    recorded, _ = profile(tmp_path, "/usr/bin/python3", "-c",
                          "import ctypes; assert ctypes.CDLL('./torch/_C.so').PyInit__C() == 42")
    assert "PyTorch 3.0.0 were not recorded" in recorded.notes()["pytorch-unknown"]
