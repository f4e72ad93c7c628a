"""The vocabulary agrees with the recorder and the manual, and the compiler guards the model."""

import json
import re
import shlex

import pytest

from harness import BUILD, PROGRAMS, SOURCE, run
from manual import DOCS

GENERATED = BUILD / "runtime" / "recorder" / "mpi"
# What the recorder does with a call, and the roles that readers may then give it.
ROLES = {
    "init": "init", "finalize": "finalize", "start": "start", "probe": "probe",
    "send": "send", "receive": "receive", "receive_matched": "receive", "send_receive": "receive",
    "wait_one": "wait", "wait_any": "wait", "wait_all": "wait", "test_some": "wait poll",
    "test_one": "poll", "test_any": "poll", "test_all": "poll", "poll_probe": "poll",
    "poll_flag": "poll", "collective": "collective", "duplicate": "collective",
    "derive": "collective", "derive_subgroup": "collective", "connect": "collective",
    "open_on": "collective", "plain": "transfer abort other send receive",
    "pcontrol": "other", "touch_request": "other", "name_comm": "other", "free_handle": "other",
}


def roles_of(*names):
    lines = run(PROGRAMS / "mpi_roles", *names).stdout.splitlines()
    return {name: (line.split()[0], line.endswith("1"))
            for name, line in zip(names, lines, strict=True)}


def test_readers_give_every_generated_name_the_role_that_it_is_recorded_in():
    names = re.findall(r"X\(\d+, (\w+)\)", (GENERATED / "mpi_functions.hpp").read_text())
    bodies = {}
    for path in GENERATED.glob("*/mpi_wrappers.inc"):
        text = path.read_text()
        wrappers = dict(re.findall(r"^\w+ (wrap_\w+)\((.*?)^}", text, re.MULTILINE | re.DOTALL))
        for cases, wrapper in re.findall(r"((?:case \d+: )+)return .*\((wrap_\w+)\)", text):
            bodies |= {names[int(case)]: wrappers[wrapper] for case in re.findall(r"\d+", cases)}
    assert len(bodies) > 150
    roles = roles_of(*(f"MPI_{name}" for name in names))
    for name in names:
        role, leaves_request = roles[f"MPI_{name}"]
        body = bodies.get(name, "")
        recipe = re.search(r"return (\w+)\(call", body)
        assert role in (ROLES[recipe[1]].split() if recipe else ["other"]) or (
            name.startswith("File_i") and role == "collective"), name
        assert (role == "poll") == ("Poll call" in body), name
        assert leaves_request == bool(re.search(r"Nonblocking\{|Persistent\{| start\(", body)), name


def test_a_name_that_ends_in_init_need_not_be_a_request():
    assert list(roles_of("MPI_Send_init_c", "MPI_Session_init", "MPI_Init").values()) == [
        ("send", True), ("other", False), ("init", False)]


def test_the_manual_has_the_vocabulary_as_built():
    built = BUILD / "share" / "vocabulary.md"
    assert (DOCS / "vocabulary.md").read_text() == built.read_text(), f"copy {built}"


def test_the_manual_explains_every_note_and_gives_its_remedy():
    built = BUILD / "share" / "notes.md"
    assert (DOCS / "troubleshooting.md").read_text().endswith(built.read_text()), f"copy {built}"
    rows = [line.split("|") for line in built.read_text().splitlines() if line.startswith("| `")]
    assert len(rows) > 60 and all(row[3].strip() and row[4].strip() for row in rows)


def compile_in(target, code, status):
    """Compiles the code with the include path of one of the build's libraries."""
    command = next(shlex.split(entry["command"]) for entry in json.loads(
        (BUILD / "compile_commands.json").read_text()) if f"/{target}.dir/" in entry["command"])
    folders = [word for word in command if word.startswith("-I")]
    return run(command[0], "-std=c++20", *folders, "-fsyntax-only", "-xc++", "-", input=code,
               cwd=BUILD, status=status).stderr


@pytest.mark.parametrize("target, header", [
    ("rankscope_model", "runtime/analysis/report.hpp"),
    ("rankscope_analysis", "runtime/report/json.hpp"),
    ("rankscope_export", "runtime/analysis/report.hpp"),
    ("spank_rankscope", "runtime/placement/topology.hpp"),
])
def test_a_folder_cannot_include_one_that_it_does_not_link(target, header):
    assert (SOURCE / header).exists()
    assert f"{header}: No such file" in compile_in(target, f'#include "{header}"', status=1)


def test_a_word_outside_the_vocabulary_does_not_compile():
    code = '#include "hdf5io/vocabulary/notes.hpp"\nrankscope::NoteCode code = "%s";'
    compile_in("rankscope_vocabulary", code % "agent-missing", status=0)
    assert "this_word_is_not_in_the_vocabulary" in compile_in(
        "rankscope_vocabulary", code % "agent-mising", status=1)
