"""The whole recorder, rebuilt with ThreadSanitizer, under threaded MPI, NVTX and simulated CUDA."""

import re

import pytest

from harness import SOURCE, mpirun, profile, program, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    build = tmp_path_factory.mktemp("tsan")
    run("cmake", "-S", SOURCE, "-B", build, "-G", "Ninja", "-DBUILD_TESTING=OFF",
        *(f"-DCMAKE_{language}_FLAGS=-g -fsanitize=thread" for language in ("C", "CXX")))
    run("cmake", "--build", build, "--target", "rankscope_recorder", timeout=900)
    recorder = build / "lib" / "rankscope" / "librankscope.so"
    runtime = run("c++", "-print-file-name=libtsan.so").stdout.strip()
    return ["setarch", "-R", "env", f"LD_PRELOAD={runtime}:{recorder}", "TSAN_OPTIONS=exitcode=0",
            f"NVTX_INJECTION64_PATH={recorder}", f"CUDA_INJECTION64_PATH={recorder}"]


@pytest.mark.parametrize("ranks, name, arguments", [
    (2, "mpi_cases_openmpi", ["threads"]), (0, "nvtx_c", ["threads", 2000]),
    (0, "simulated_gpu", ["threads", 2000])])
def test_no_race_is_in_the_recorder(tmp_path, sanitized, ranks, name, arguments):
    command = [*sanitized, program(name, "its dependency is missing"), *arguments]
    recorded, result = profile(tmp_path, *(mpirun(ranks, *command) if ranks else command))
    assert len(recorded.table("timeline")) > 0
    # The libraries around it are not instrumented, so reports that begin in them mean nothing.
    assert not re.findall(r"^ +#0 .*librankscope\.so", result.stderr, re.MULTILINE), result.stderr
