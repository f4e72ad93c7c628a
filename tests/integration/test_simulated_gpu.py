"""The CUPTI path on a simulated GPU. The records come from the toolkit's structs and are walked by
the real iterator; nothing here shows how a real driver behaves."""

import json
import os
import shutil
import sys

import pytest

from harness import LIBRARIES, RANKSCOPE, SOURCE, profile, program, run
from reporting import report

NO_TOOLKIT = "it needs the CUDA Toolkit"
CHECK = SOURCE / "tests" / "gpu" / "check"
without_driver = pytest.mark.skipif(os.path.exists("/proc/driver/nvidia"),
                                    reason="this machine has an NVIDIA driver")


def stand_in(folder="simulated"):
    found = list((LIBRARIES / folder).glob("libcupti.so.*"))
    return found[0] if found else pytest.skip(f"there is no stand-in CUPTI in {folder}")


def play(folder, scene, *arguments, faults="", env=(), status=0, **options):
    recorded, result = profile(folder, program("simulated_gpu", NO_TOOLKIT), scene, *arguments,
                               env={"SIMULATED_CUPTI": faults, **dict(env)}, status=status,
                               **options)
    assert status != 0 or result.stdout == f"played {scene}\n"
    return recorded, recorded.events()


def of(events, *categories):
    return events[events["category"].isin(categories)]


def launches_of(events, work):
    calls = of(events, "cuda_api").drop_duplicates("correlation").set_index("correlation")
    return calls.loc[work["correlation"]]


def lost(recorded):
    return recorded.table("ranks")["lost_events"].sum()


@pytest.mark.parametrize("faults", ["", "disorder"])
@pytest.mark.parametrize("release", ["simulated", "simulated12"])
def test_every_field_of_every_record(tmp_path, release, faults):
    library = stand_in(release)
    recorded, events = play(tmp_path, "fields", faults=faults,
                            env={"RANKSCOPE_CUPTI_LIBRARY": str(library)})
    assert json.loads(recorded.run["versions"])["cupti"].startswith(library.suffix[1:] + ".")
    assert recorded.attrs["status"] == "complete"

    work = of(events, "kernel", "memcpy", "memset")
    assert list(zip(work["text"], work["bytes"], work["duration_ns"], work["path"],
                    launches_of(events, work)["text"])) == [
        ("void axpy<float>(float*, int)", -1, 2_000_000, "work", "cudaLaunchKernel"),
        ("Memcpy HtoD", 1001, 1062, "work", "cudaMemcpyAsync"),
        ("Memcpy DtoH", 1002, 1062, "work", "cudaMemcpyAsync"),
        ("Memcpy DtoD", 1003, 1062, "work", "cudaMemcpyAsync"),
        ("Memcpy PtoP", 1004, 1062, "work", "cudaMemcpyPeerAsync"),
        ("Memset", 1005, 1062, "work", "cudaMemsetAsync"),
        ("plain_\ufffd", -1, 3000, "", "cudaLaunchKernel")]
    assert recorded.table("kernel_configs").iloc[work["kernel_config"].iloc[0]].to_dict() == {
        "grid_x": 2, "grid_y": 3, "grid_z": 4, "block_x": 5, "block_y": 6, "block_z": 7,
        "registers": 42, "static_shared_bytes": 512, "dynamic_shared_bytes": 1024, "graph_id": -1}

    tracks = recorded.table("tracks")
    streams = tracks.loc[work["track"].unique()].join(recorded.table("topology/gpus"), on="gpu")
    assert list(zip(streams["kind"], streams["id"], streams["pci"], streams["model"])) == [
        ("stream", 9, "0000:3b:00.0", "Simulated GPU"),
        ("stream", 8, "0000:af:00.0", "Simulated GPU")]

    effects = of(events, "sync", "memory")
    assert list(zip(effects["text"], effects["bytes"], launches_of(events, effects)["text"])) == [
        ("Allocate device", 5_000_000_000, "cudaMalloc"),
        ("Stream sync", -1, "cudaStreamSynchronize"), ("Context sync", -1, "cudaDeviceSynchronize"),
        ("Free device", 5_000_000_000, "cudaFree")]
    assert list(of(events, "driver", "overhead")["text"]) == [
        "JIT compilation", "CUPTI instrumentation"]

    assert "cudaGetLastError" not in set(events["text"])

    host = events.drop(work.index)
    assert set(tracks["label"][host["track"]]) == {"main"}
    inside = host[host["path"] == "work"]
    whole = host[host["text"] == "work"].iloc[0]
    assert inside["start_ns"].min() >= whole["start_ns"] - 2000
    assert (inside["start_ns"] + inside["duration_ns"]).max() <= (
        whole["start_ns"] + whole["duration_ns"] + 2000)
    totals = recorded.named("summary").set_index("text")
    assert totals["self_ns"]["cudaStreamSynchronize"] == (
        totals["total_ns"]["cudaStreamSynchronize"] - totals["total_ns"]["Stream sync"])


@pytest.mark.parametrize("faults", ["", "no-devices"])
def test_streams_follow_the_uuid_and_not_the_ordinal(tmp_path, faults):
    recorded, events = play(tmp_path, "many", 1, faults=faults, env={"CUDA_VISIBLE_DEVICES": "1,0"})
    gpu = recorded.table("tracks")["gpu"][of(events, "kernel")["track"].item()]
    uuid, pci = recorded.table("topology/gpus").loc[gpu, ["uuid", "pci"]]
    assert uuid.startswith("GPU-abababab-abab-abab-abab-abababab") and uuid.endswith("01")
    assert pci == "0000:af:00.0"


def test_every_kernel_joins_its_launch_in_disorder(tmp_path):
    recorded, events = play(tmp_path, "many", 20_000, faults="disorder")
    kernels = of(events, "kernel")
    assert list(kernels["text"]) == [f"k{index % 700}" for index in range(20_000)]
    assert (kernels["path"].str[1:] == kernels["text"].str[1:]).all()
    launches = launches_of(events, kernels)
    assert launches["start_ns"].is_monotonic_increasing and launches.index.is_unique
    assert lost(recorded) == 0


def test_polling_does_not_push_a_launch_out_of_memory(tmp_path):
    _, events = play(tmp_path, "polling", 150_000, faults="disorder")
    assert list(of(events, "kernel")["path"]) == ["launch"]


def test_a_thread_without_a_range_borrows_the_main_threads_phase(tmp_path):
    _, events = play(tmp_path, "threads", 100)
    assert of(events, "kernel").groupby(["text", "path"]).size().to_dict() == {
        ("borrowed", "backward"): 100, ("own", "loader"): 100}


@pytest.mark.parametrize("faults, code", [
    ("zero-times", "cupti-incomplete"), ("drops", "cupti-dropped"),
    ("other-clock", "cupti-other-clock")])
def test_lost_records_are_counted(tmp_path, faults, code):
    recorded, events = play(tmp_path, "many", 1000, faults=faults)
    assert (len(of(events, "kernel")), lost(recorded)) == (900, 100)
    assert "100" in recorded.notes()[code] and recorded.attrs["status"] == "partial"


@pytest.mark.parametrize("faults, code, reason, kernels", [
    ("in-use", "cupti-in-use", "another profiler", 0),
    ("no-memsets", "cupti-refused", "memsets", 100),
    ("no-launches", "gpu-work-without-launch", "99 pieces", 100),
    ("bad-record", "cupti-unreadable", "rest of a buffer", None),
    ("fatal", "cupti-failed", "simulated failure", None)])
def test_a_failing_cupti_leaves_a_note_and_the_rest(tmp_path, faults, code, reason, kernels):
    recorded, events = play(tmp_path, "many", 100, faults=faults)
    assert reason in recorded.notes()[code]
    assert len(of(events, "nvtx")) == 100
    assert kernels in (None, len(of(events, "kernel")))


@pytest.mark.parametrize("library, faults, code", [
    ("/nonexistent/libcupti.so", "", "cupti-not-found"), ("libm.so.6", "", "cupti-failed"),
    (None, "old-driver", "cupti-failed")])
def test_an_unusable_cupti_is_named(tmp_path, library, faults, code):
    library = library or str(stand_in())
    recorded, events = play(tmp_path, "many", 10, faults=faults,
                            env={"RANKSCOPE_CUPTI_LIBRARY": library})
    assert library in recorded.notes()[code]
    assert set(events["category"]) == {"nvtx"}


@without_driver
def test_the_real_cupti_fails_without_harm(tmp_path):
    real = run("sed", "-n", "s/^RANKSCOPE_REAL_CUPTI:.*=//p", LIBRARIES / "../../CMakeCache.txt")
    recorded, events = play(tmp_path, "many", 10,
                            env={"RANKSCOPE_CUPTI_LIBRARY": real.stdout.strip()})
    assert "did not start" in recorded.notes()["cupti-failed"] and len(events) == 10


def test_a_copy_that_the_application_loaded_comes_first(tmp_path):
    loaded = stand_in("simulated12")
    recorded, _ = profile(
        tmp_path, "sh", "-c", 'LD_PRELOAD="$LD_PRELOAD:$0" exec "$1" many 10', loaded,
        program("simulated_gpu", NO_TOOLKIT), env={"RANKSCOPE_CUPTI_LIBRARY": str(stand_in())})
    assert json.loads(recorded.run["versions"])["cupti"].startswith("12.")
    assert len(of(recorded.events(), "kernel")) == 10


@pytest.mark.parametrize("with_own_clock", [0, 1])
def test_a_takeover_is_noted(tmp_path, with_own_clock):
    recorded, events = play(tmp_path, "takes-over", with_own_clock,
                            env={"RANKSCOPE_CUPTI_LIBRARY": str(stand_in())})
    assert list(of(events, "kernel")["text"]) == ["before"]
    assert "cupti-taken-over" in recorded.notes()


@pytest.mark.parametrize("arguments, code, kernels", [
    ([], "cupti-taken-over", ["before"] * 10), (["first"], "cupti-in-use", [])])
def test_the_applications_own_profiler_gets_all_of_its_data(tmp_path, arguments, code, kernels):
    recorded, result = profile(tmp_path, program("simulated_rival", NO_TOOLKIT), *arguments)
    assert result.stdout == "7\n" and code in recorded.notes()
    assert list(of(recorded.events(), "kernel")["text"]) == kernels
    assert recorded.attrs["status"] == ("partial" if kernels else "complete")


def test_cupti_is_left_to_nsight(tmp_path):
    recorded, events = play(tmp_path, "many", 10, env={"NSYS_PROFILING_SESSION_ID": "1"})
    assert "cupti-in-use" in recorded.notes() and set(events["category"]) == {"nvtx"}


def test_nsight_compute_is_not_given_the_variable_that_it_refuses(tmp_path):
    """A copy of env stands in for it."""
    ncu = shutil.copy(shutil.which("env"), tmp_path / "ncu")
    assert "CUDA_INJECTION64_PATH=" in profile(tmp_path, "env", "env")[1].stdout
    assert "CUDA_INJECTION64_PATH=" not in profile(tmp_path, ncu, "env")[1].stdout


def test_polls_are_not_waits(tmp_path):
    recorded, events = play(tmp_path, "queries", 50, faults="disorder")
    assert recorded.calls(0)["cudaStreamQuery"] == 50 and len(of(events, "sync")) == 1


@pytest.mark.parametrize("capture", ["cuda", "nvtx:chosen:1:1"])
def test_cupti_is_off_outside_a_capture(tmp_path, capture):
    recorded, _ = play(tmp_path, "thirds", 20, options=["--capture", capture])
    totals = of(recorded.named("summary"), "kernel")
    assert dict(zip(totals["text"], totals["calls"])) == {"inside": 20}
    assert recorded.calls(0)["inside"] == 20 and recorded.attrs["status"] == "complete"


@pytest.mark.parametrize("options, error", [([], 0), (["--gpu-stall", "1s"], 0.05)])
def test_a_slow_kernel_keeps_its_length(tmp_path, options, error):
    recorded, events = play(tmp_path, "slow-kernel", 2500, options=options)
    kernels = of(events, "kernel")
    assert list(kernels["text"]) == ["before", "slow", "after"]
    assert kernels["duration_ns"].iloc[1] == pytest.approx(2.5e9, rel=error)
    assert recorded.attrs["status"] == "complete"
    assert ("gpu-stalled" in recorded.notes()) == bool(options)


def test_a_stall_names_its_kernel_before_the_process_is_killed(tmp_path):
    recorded, events = play(tmp_path, "killed-while-busy", 1000, status=None,
                            options=["--gpu-stall", "1s"])
    assert list(recorded.named("pending")["text"]) == ["endless"]
    assert (len(of(events, "kernel")), lost(recorded)) == (1000, 1)


def test_an_idle_gpu_does_not_lengthen_the_limit_of_a_stall(tmp_path):
    recorded, _ = play(tmp_path, "hangs-after-a-pause", status=None, options=["--gpu-stall", "1s"])
    assert list(recorded.named("pending")["text"]) == ["endless"]


def test_a_fault_blames_no_kernel_that_only_lost_its_times(tmp_path):
    recorded, _ = play(tmp_path, "faults", 3)
    first = report(recorded.path)["findings"][0]
    assert (first["kind"], first["ranks"]) == ("gpu-fault", [0])
    assert first["text"].endswith("one of the last 4 pieces of work, which end with stray.")
    assert "CUDA_LAUNCH_BLOCKING" in first["evidence"][0]
    assert len(recorded.table("pending")) == 0 and lost(recorded) == 4


def test_a_process_that_runs_no_exit_handler_loses_nothing(tmp_path):
    recorded, events = play(tmp_path, "leaves-abruptly", 10)
    assert len(of(events, "kernel")) == 10 and recorded.attrs["status"] == "complete"


def test_a_process_killed_on_a_busy_gpu_loses_one_small_buffer(tmp_path):
    recorded, events = play(tmp_path, "killed-while-busy", 1000, status=None)
    assert 1000 - 1000 / 4 <= len(of(events, "kernel")) <= 1000
    assert "gpu-not-flushed" in recorded.notes() and recorded.attrs["status"] == "partial"


def test_a_forked_child_repeats_none_of_its_parents_records(tmp_path):
    recorded, events = play(tmp_path, "forks", 2000)
    assert list(of(events, "kernel")["text"]) == ["before", "after"]
    assert list(of(events, "nvtx")["text"]) == ["child"]
    assert "gpu-not-flushed" not in recorded.notes()


def test_cuda_is_left_alone_unless_asked(tmp_path):
    recorded, events = play(tmp_path, "many", 10, options=["--trace", "nvtx"])
    assert set(events["category"]) == {"nvtx"}
    assert not [code for code in recorded.notes() if "gpu" in code or "cu" in code[:2]]


@without_driver
def test_a_real_cuda_program_without_a_driver_gets_a_note(tmp_path):
    command = (program("gpu_workload", NO_TOOLKIT), "probe")
    recorded, result = profile(tmp_path, *command)
    assert result.stdout == run(*command).stdout
    notes = recorded.table("notes").set_index("code")
    assert notes["severity"]["no-gpu-driver"] == "info"
    assert list(recorded.events()["text"]) == ["probe"]


def test_the_gpu_checks_pass_on_the_simulated_gpu():
    result = run(sys.executable, CHECK, "--rankscope", RANKSCOPE,
                 "--workload", program("simulated_workload", NO_TOOLKIT), timeout=600)
    assert result.stdout.count("ok      ") >= 19


@without_driver
@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_the_packed_gpu_checks_are_small_and_compile_then_skip(tmp_path):
    run(sys.executable, CHECK, "--rankscope", RANKSCOPE, "--pack", tmp_path)
    lines = run(sys.executable, tmp_path / "check", status=77).stdout.splitlines()
    assert lines[0].startswith("compiled") and "there is no GPU" in lines[1]
