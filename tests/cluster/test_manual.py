"""Runs the README's and the manual's commands as an ordinary user of a cluster.

Each page gets a folder with the files that the manual's examples name. The page's `sh` blocks run
there in order, then its inline commands that start `./app`, then its `python` blocks as one
program. A block with #SBATCH lines is submitted. test_manual_checkout.py runs the other blocks.
"""

import json
import re
import shutil

import pytest

from cluster import Cluster, require_sandbox
from harness import BUILD, PRIVATE, SOURCE, run
from manual import DOCS, PAGES, blocks, cluster_blocks, inline_code
from other_tools import pytorch_trace

EXAMPLE = PRIVATE / "examples" / "stencil"
PARTS = SOURCE / "tests" / "fixtures" / "parts-1"


@pytest.fixture(scope="module")
def cluster():
    with Cluster(nodes=2, cpus=4, gpus=4) as cluster:
        cluster.run("srun", "-N2", "-n2", "--profile-output=profile.h5", EXAMPLE)
        cluster.run("sh", "-ec", f"cd; ln -s {BUILD} rankscope; ln -s /usr/bin/python3 python")
        cluster.environment["PATH"] += f":{cluster.environment['HOME']}"
        yield cluster


def furnished_folder(cluster, name):
    folder = cluster.folder(name)
    cluster.run("cp", cluster.work / "profile.h5", folder)
    shutil.copy(EXAMPLE, folder / "app")
    for example in EXAMPLE.parent.iterdir():
        shutil.copy(example, folder)
    shutil.copy(SOURCE / "tests/programs/mpi/ring.py", folder / "train.py")
    for copy in ("rankscope-42.0.h5.parts", "copied"):
        shutil.copytree(PARTS, folder / copy)
    (folder / "traces").mkdir()
    for rank in range(2):
        (folder / "traces" / f"{rank}.json").write_text(json.dumps(pytorch_trace(rank)))
    return folder


@pytest.mark.parametrize("page", [
    pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem == "walkthroughs"))
    for page in PAGES])
def test_commands_run(cluster, page):
    folder = furnished_folder(cluster, page.stem)
    inline = [span for span in inline_code(page) if span.endswith(" ./app")]
    for block in cluster_blocks(page) + inline:
        if re.match(r"#!.*\n#SBATCH", block):
            cluster.run("sbatch", "--wait", input=block.replace("\n#SBATCH", " -e\n#SBATCH", 1),
                        cwd=folder)
        else:
            cluster.run("bash", "-e", "-o", "pipefail", "-c", block, cwd=folder)
    if program := "".join(blocks(page, "python")):
        cluster.run("python", "-B", "-c", program, cwd=folder,
                    env={"PYTHONPATH": BUILD / "share" / "rankscope" / "python"})
    cluster.wait_idle()


@pytest.mark.slow
def test_the_walks_end_as_the_manual_says(tmp_path):
    require_sandbox()
    run(SOURCE / "share/scripts/illustrate", "--into", tmp_path, timeout=600)
    uneven, _, starved, _, hang = (
        " ".join(text.split()) for text in blocks(tmp_path / "share/docs/walkthroughs.md", "text"))
    # Its work is spread over a few lines, and none is named unless it stands out.
    assert re.search(r"1\. Rank 1 sends late.* in function relax \(stencil.c[:)]", uneven)
    assert re.search(r"1\. Training is starved .* RemoteSamples.__getitem__", starved)
    assert re.search(r"1\. Deadlock: rank 0 waits in MPI_Recv .* at converge.c:", hang)
    assert (tmp_path / "share/docs/page.png").read_bytes().startswith(b"\x89PNG")


def test_the_plugstack_line_is_accepted(cluster):
    (line,) = blocks(DOCS / "administration.md", "conf")
    line = line.replace("/opt/rankscope", str(BUILD)).replace("/local/scratch", "/var/tmp")
    kind, plugin, arguments = line.strip().split(" ", 2)
    assert (kind, plugin) == ("optional", str(cluster.plugin))
    cluster.set_plugin_args(arguments)
    try:
        assert "/var/tmp" in cluster.run("srun", "-n1", "rankscope", "doctor").stdout
    finally:
        cluster.set_plugin_args()
