"""No command in the manual escapes the tests that run them, and what its prose names exists."""

import functools
import re
import sys

import pytest

from harness import RANKSCOPE, SOURCE, run
from manual import DOCS, PAGES, blocks, inline_code, languages, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
COMMAND = re.compile(r"^\s*(\$|rankscope|srun|sbatch|salloc|mpirun|sudo|pip|export|cmake|h5\w+) "
                     r"|^\s*(/usr/bin|\.|tests|share)/", re.MULTILINE)
# Besides sh and python. Each has a test of its own.
OTHER_CODE = {"reader.md": {"cmake", "cpp"}, "administration.md": {"conf"}}


@functools.cache
def help_of(*command):
    return run(*command, "--help").stdout


@each_page
def test_commands_stand_only_in_blocks_that_are_run(page):
    assert languages(page) <= {"sh", "python", "text", *OTHER_CODE.get(page.name, ())}
    assert not [block for block in blocks(page, "text") if COMMAND.search(block)]


def test_the_readme_shows_findings_and_a_picture():
    readme = SOURCE / "README.md"
    assert blocks(readme, "text")[0].startswith("Findings\n  1. ")
    assert "](share/docs/page.png)" in readme.read_text()


@each_page
def test_links_and_paths_exist(page):
    for target in re.findall(r"\]\(([^)#:]+)[#)]", re.sub(r"`[^`]*`", "", prose(page))):
        assert (page.parent / target).exists(), target
    for span in inline_code(page):
        if re.fullmatch(r"(tests|runtime|spank|hdf5io|share/scripts)/[a-z\d_/.-]*", span):
            assert (SOURCE / span).exists(), span


@each_page
def test_inline_commands_take_the_arguments_that_they_are_given(page):
    for span in inline_code(page):
        if found := re.search(r"(?:^| )rankscope ([a-z]+)(.*?)(?: -- .*)?$", span):
            usage, words = help_of(RANKSCOPE, found[1]), re.findall(r"--[a-z-]+", found[2])
        elif found := re.match(r"record ([a-z]+)(.*)", span):
            usage, words = help_of(RANKSCOPE, "record", found[1]), re.findall(r"--\S+", found[2])
        elif found := re.fullmatch(r"--profile(-[a-z-]+)(=.*)?", span):
            usage, words = help_of(RANKSCOPE, "run"), [f"-{found[1]}"]
        elif page == DOCS / "performance.md" and (found := re.match(r"([a-z]+\.py)(.*)", span)):
            usage = help_of(sys.executable, "-B", SOURCE / "tests" / "bench" / found[1])
            words = re.findall(r"[a-z-]+", found[2])
        else:
            continue
        assert set(words) <= set(re.findall(r"[a-z-]+", usage)), span
