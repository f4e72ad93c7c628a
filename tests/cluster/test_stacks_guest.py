"""Call paths for an ordinary user, on Debian's kernel with Yama, in a QEMU guest."""

import pytest

from guests import run_in_guest
from harness import Profile
from sampled import call_paths

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run_in_guest(tmp_path_factory.mktemp("guest"), "stacks-jobs", "done.txt")


def seconds_in(recorded, pattern):
    samples = call_paths(recorded)
    return samples[samples["path"].str.contains(pattern)].eval("weight_ns + wait_ns").sum() / 1e9


@pytest.mark.parametrize("paranoid", [2, 3])
def test_blocked_threads_and_python_are_read_under_yama(results, paranoid):
    assert seconds_in(Profile(results / f"1-{paranoid}/native.h5"), "nanosleep") > 3
    python = Profile(results / f"1-{paranoid}/python.h5")
    assert seconds_in(python, "<module>;slowest") > 3 and seconds_in(python, "run;spin") > 1


def test_running_threads_are_read_where_perf_is_allowed(results):
    native = Profile(results / "1-2/native.h5")
    assert seconds_in(native, "main;.*split") > 1.5 and "stacks-limited" not in native.notes()


@pytest.mark.parametrize("kernel, words", [("1-3", ["perf_event_paranoid"]),
                                           ("3-3", ["perf_event_paranoid", "ptrace_scope is 3"])])
def test_one_note_says_what_the_site_forbids(results, kernel, words):
    native = Profile(results / kernel / "native.h5")
    text, = native.table("notes").query("code == 'stacks-limited'")["text"]
    assert all(word in text for word in words) and native.attrs["status"] == "complete"
