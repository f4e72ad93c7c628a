"""Reads what tests/programs/placement/show_placement.c prints."""

import re
from collections import namedtuple

from harness import PROGRAMS

SHOW = PROGRAMS / "show_placement"
View = namedtuple("View", "cpus policy page_nodes")


def kernel_views(output):
    """One View for each task, in order."""
    lines = sorted((line.split() for line in output.splitlines()), key=lambda words: int(words[0]))
    return [View(cpus, policy, re.findall(r"\bN(\d+)=", " ".join(rest)))
            for _, cpus, policy, *rest in lines]


def assert_file_matches(profile, views):
    assert list(profile.table("ranks")["cpuset"]) == [view.cpus for view in views]
