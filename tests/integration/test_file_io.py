"""Calls, bytes and time by file, and the findings on them."""

import os
import re
import resource
from collections import Counter

import pytest

from harness import PROGRAMS, mpirun, profile, run
from inside import PLANTED, PLANTED_SOURCE, cancelled, line_of, place_of, play
from reporting import report

FILE_CALLS = PROGRAMS / "file_calls"


def totals(recorded):
    """Calls and bytes, by the file's own name and the call."""
    rows = recorded.named("io")
    files = recorded.table("names")["text"][rows["file"]].map(os.path.basename)
    return {(file, row.text): (row.calls, row.bytes) for file, row in zip(files, rows.itertuples())}


def test_posix_counts_are_straces(tmp_path):
    run("strace", "-y", "-o", "strace.txt", FILE_CALLS, "posix", cwd=tmp_path)
    kinds = {"openat": "open", "pread64": "read", "pwrite64": "write", "writev": "write"}
    calls, moved = Counter(), Counter()
    for call, result in re.findall(r"(?m)^(?!dup)(\w+)\(.*posix\.dat.* = (\d+)",
                                   (tmp_path / "strace.txt").read_text()):
        kind = kinds.get(call, call)
        calls[kind] += 1
        moved[kind] += int(result) if kind in ("read", "write") else 0
    recorded, _ = profile(tmp_path, FILE_CALLS, "posix")
    found = totals(recorded)
    assert len(calls) == 6
    assert {call: sums for (file, call), sums in found.items() if file == "posix.dat"} == {
        call: (calls[call], moved[call]) for call in calls}
    assert found["(failed to open)", "open"] == (1, 0)
    assert (tmp_path.name, "write") not in found
    assert ("password=***", "open") in found and b"hunter2" not in recorded.path.read_bytes()
    assert (tmp_path / "posix.dat").stat().st_mode & 0o757 == 0o640


def test_streams_count_the_programs_own_calls(tmp_path):
    found = totals(profile(tmp_path, FILE_CALLS, "streams")[0])
    size = (tmp_path / "streams.txt").stat().st_size
    assert found["streams.txt", "fwrite"] == (10_003, size)
    assert found["streams.txt", "fread"][1] == size - len("line")  # fscanf gives no size
    assert {call for _, call in found} == {"fopen", "fwrite", "fflush", "fseek", "fread", "fclose"}


def test_threads_handlers_children_and_a_kill_lose_no_call(tmp_path):
    found = totals(profile(tmp_path, FILE_CALLS, "crowded", status=None)[0])
    assert found["shared.dat", "write"] == (80_000, 80_000)
    assert ("shared.dat", "close") not in found
    # A handler that interrupts the recorder itself is not counted, and a full page folds files.
    handled = (tmp_path / "handler.dat").stat().st_size
    counted = sum(found.get((file, "write"), (0,))[0] for file in ("handler.dat", "(other files)"))
    assert 0 < counted <= handled


def test_files_past_the_cap_share_a_row_and_a_note_says_so(tmp_path):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    recorded, _ = profile(tmp_path, FILE_CALLS, "many", preexec_fn=lambda: resource.setrlimit(
        resource.RLIMIT_NOFILE, (most, most)))
    found = totals(recorded)
    assert sum(calls for (_, call), (calls, _) in found.items() if call == "write") == 1500
    assert found["(other files)", "write"][0] < 500 and "io-calls-folded" in recorded.notes()


def test_a_program_that_confines_itself_is_not_killed_for_the_recorder(tmp_path):
    recorded, _ = profile(tmp_path, FILE_CALLS, "confined")
    assert "seccomp" in recorded.notes()["io-calls-folded"]


def test_one_writer_is_found_and_its_long_calls_are_in_the_timeline(tmp_path):
    recorded, _ = profile(tmp_path, *mpirun(2, PLANTED, "one-writer"))
    found = report(recorded.path)
    finding, = [finding for finding in found["findings"] if finding["kind"] == "io-one-writer"]
    assert finding["ranks"] == [0] and found["io"]["files"][0]["written_bytes"] == 80 * (8 << 20)
    writes = recorded.events(with_io=True).query("text == 'write' and rank == 0 and bytes > 99")
    assert set(writes["domain"]) == {str(tmp_path / "state.dat")}
    assert set(recorded.table("stacks")["line"][writes["site"]]) == {line_of("write")}


@pytest.mark.parametrize("scene, kinds", [("small-writes", ["io-small-calls"]), ("none", []),
                                          ("same-files", ["io-same-files"])])
def test_findings(tmp_path, scene, kinds):
    (tmp_path / "modules").mkdir()
    for index in range(250):
        (tmp_path / "modules" / str(index)).write_bytes(bytes(4096))
    assert [finding["kind"] for finding in play(tmp_path, scene)["findings"]
            if finding["kind"].startswith("io-")] == kinds


def test_a_rank_that_hangs_in_a_read_shows_as_that(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    recorded = cancelled(tmp_path, *mpirun(2, PLANTED, "stuck-read"), after="half way")
    finding = report(recorded.path)["findings"][0]
    assert (finding["kind"], finding["ranks"], finding["state"]) == ("hang", [1], "io")
    assert place_of(finding) == ("use_files", PLANTED_SOURCE.name, line_of("read"))
    assert re.search(r"which was in read \(.*/pipe\)", finding["text"])
