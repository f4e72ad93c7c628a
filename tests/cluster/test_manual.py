"""Runs the README's and the manual's commands as an ordinary user of a cluster.

Each page gets a folder with `./app`, the bundled example, and `profile.h5` from it. The page's `sh`
blocks run there in order, then its `python` blocks as one program. A block with #SBATCH lines is
submitted. test_packages.py runs the blocks that build and install.
"""

import re
import shutil

import pytest

from cluster import Cluster
from harness import BUILD, PRIVATE, SOURCE, run
from manual import PAGES, blocks, checkout_blocks, cluster_blocks

EXAMPLE = PRIVATE / "examples" / "stencil"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@pytest.fixture(scope="module")
def cluster():
    with Cluster(nodes=2, cpus=4) as cluster:
        cluster.run("srun", "-N2", "-n2", "--profile-output=profile.h5", EXAMPLE)
        yield cluster


@each_page
def test_commands_run(cluster, page):
    folder = cluster.folder(page.stem)
    cluster.run("cp", cluster.work / "profile.h5", folder)
    shutil.copy(EXAMPLE, folder / "app")
    options = {"cwd": folder, "env": {"PYTHONPATH": BUILD / "share" / "rankscope" / "python"}}
    for block in cluster_blocks(page):
        if re.match(r"#!.*\n#SBATCH", block):
            cluster.run("sbatch", "--wait", input=block.replace("\n#SBATCH", " -e\n#SBATCH", 1),
                        **options)
        else:
            cluster.run("bash", "-e", "-c", block, **options)
    if program := "".join(blocks(page, "python")):
        cluster.run("/usr/bin/python3", "-B", "-c", program, **options)
    cluster.wait_idle()


@each_page
def test_links_and_checkout_paths_exist(page):
    prose = re.sub(r"^```.*?^```$|`[^`]*`", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for target in re.findall(r"\]\(([^)#:]+)[#)]", prose):
        assert (page.parent / target).exists(), target
    for block in checkout_blocks(page):
        run("bash", "-n", "-c", block)
        for path in re.findall(r"(?<![\w/])(?:share|tests|\.ci)/[\w/.-]+", block):
            assert (SOURCE / path).exists(), path
