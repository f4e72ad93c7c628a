"""`rankscope topology` on dumps, on this machine and on profiles."""

import json
import os
import random

import pytest

from harness import RANKSCOPE, run
from synthetic import Synthetic


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    """Two sockets of four cores; core N has CPUs 2N and 2N+1."""
    path = tmp_path_factory.mktemp("topology") / "Two_Sockets.xml"
    run("lstopo-no-graphics", "--input", "package:2 numa:1 l3:2 core:2 pu:2", path)
    return path


def topology(*arguments, **options):
    return run(RANKSCOPE, "topology", *arguments, **options)


def as_json(*arguments, format="json"):
    return json.loads(topology(*arguments, "--format", format).stdout)


def test_a_preview_has_the_documented_shape(dump):
    result = as_json("--input", dump, "--tasks", 2, "--cpus", "4-13", "--bind", "core")
    assert result["tasks"] == [{"task": 0, "cpuset": "4-5", "numa": [0], "gpus": []},
                               {"task": 1, "cpuset": "8-9", "numa": [1], "gpus": []}]
    assert result["nodes"][0]["shared_pool"] == "6-7,10-13"


@pytest.mark.parametrize("save", [
    lambda xml: xml.replace(b"\n", b"\r\n"), lambda xml: b"\xef\xbb\xbf" + xml,
    lambda xml: b"\n" + xml.replace(b"<topology", b"<!-- saved -->\n<topology"),
    lambda xml: xml.replace(b'<topology version="2.0"', b'<topology version="3.0"').replace(
        b"</topology>", b'<info name="Backend" value="Linux"/>\n</topology>'),
], ids=["crlf", "bom", "comment", "format 3"])
def test_a_dump_gives_the_same_plan_however_it_was_saved(dump, tmp_path, save):
    (tmp_path / dump.name).write_bytes(save(dump.read_bytes()))
    assert as_json("--input", tmp_path / dump.name, "--tasks", 3) == as_json(
        "--input", dump, "--tasks", 3)


def test_format_3_has_its_own_numbers_for_devices(dump, tmp_path):
    card = ('<object type="PCIDev" pci_busid="0000:0{0}:00.0" pci_type="{1} [0000:0000] a1 00">'
            '<object type="OSDev" name="{2}" {3}/></object>')
    cards = (card.format(1, "0207 [15b3:1017]", "mlx5_0", 'osdev_type="48"')
             + card.format(2, "0302 [10de:15f9]", "cuda0", 'subtype="CUDA" osdev_type="12"'))
    start, end = dump.read_text().replace('version="2.0"', 'version="3.0"').rsplit("</object>", 1)
    (tmp_path / "3.xml").write_text(f"{start}{cards}</object>{end}")
    (node,) = as_json("--input", tmp_path / "3.xml")["nodes"]
    assert [nic["device"] for nic in node["nics"]] == ["mlx5_0"]
    assert [gpu["pci"] for gpu in node["gpus"]] == ["0000:02:00.0"]


def test_the_picture_shows_who_has_each_core(dump):
    text = topology("--input", dump, "--tasks", 3, "--cpus", "0-13").stdout
    assert "2 sockets, 2 NUMA nodes, 8 cores, 16 CPUs" in text
    assert "  NUMA 0  CPUs 0-7\n    [0 0] [1 1]\n" in text
    assert "  NUMA 1  CPUs 8-15\n    [2 2] [. x]\n" in text
    assert text.endswith("shared pool: 12-13\n")


def test_koordinators_report(dump):
    report = as_json("--input", dump, "--tasks", 3, format="koordinator")
    assert (report["kind"], report["metadata"]["name"]) == ("NodeResourceTopology", "two-sockets")
    notes = {key.removeprefix("node.koordinator.sh/"): json.loads(value)
             for key, value in report["metadata"]["annotations"].items()}
    assert notes["cpu-topology"]["detail"][9] == {"id": 9, "core": 4, "socket": 1, "node": 1}
    assert notes["cpu-shared-pools"] == [{"socket": 1, "node": 1, "cpuset": "12-15"}]
    assert [pod["cpuset"] for pod in notes["pod-cpu-allocs"]] == ["0-3", "4-7", "8-11"]
    assert report["zones"][1] == {"name": "node-1", "type": "Node", "resources": [
        {"name": "cpu", "capacity": "8", "allocatable": "8", "available": "4"}]}


def test_this_machine_is_planned_within_our_own_affinity():
    cpu = max(os.sched_getaffinity(0))
    result = run("taskset", "-c", cpu, RANKSCOPE, "topology", "--tasks", 1, "--format", "json")
    assert json.loads(result.stdout)["tasks"][0]["cpuset"] == str(cpu)


def test_a_profile_shows_what_was_recorded(dump, tmp_path):
    profile = Synthetic(ranks=4, nodes=2, gpus_per_node=1)
    profile.tables["machines"][0]["hwloc_xml"] = dump.read_text()
    profile.tables["ranks"][3].update(cpuset="8-9", numa_set="1", bound_by="user", nearest_gpu=1)
    profile.write(tmp_path / "run.h5")
    assert as_json(tmp_path / "run.h5")["tasks"][3] == {
        "task": 3, "node": 1, "cpuset": "8-9", "numa": [1], "bound_by": "user",
        "gpus": [profile.tables["topology/gpus"][1]["pci"]]}
    assert len(as_json(tmp_path / "run.h5", format="koordinator")["items"]) == 2
    host = profile.tables["nodes"][1]["hostname"]
    text = topology(tmp_path / "run.h5", "--node", host).stdout
    assert text.startswith(host) and "[3 x] [x x]" in text


@pytest.mark.parametrize("arguments, message", [
    (["--cpus", "4-2"], "--cpus: '4-2' is not a list such as 0-3,8: the range 4-2 runs backwards"),
    (["--cpus", "64-65"], "has CPUs 0-15, and none of '64-65'"),
    (["--tasks", "0"], "--tasks takes 1 to 65536, not '0'"),
    (["--tasks", "2", "--gpus", "0"], "the node has no GPU 0"),
    (["--tasks", "2", "--bind", "socket"], "--bind"),
    (["--bind", "core"], "--bind needs --tasks"),
    (["run.h5"], "a profile or --input, not both"),
])
def test_wrong_usage_is_named(dump, arguments, message):
    assert message in topology("--input", dump, *arguments, status=2).stderr


@pytest.mark.slow
def test_damaged_xml_is_an_error_and_never_a_crash(dump, tmp_path):
    assert "No such file" in topology("--input", tmp_path / "absent.xml", status=2).stderr
    dice, refused = random.Random(1), 0
    for _ in range(100):
        text = dump.read_text()
        start = dice.randrange(len(text))
        end = start + dice.choice([1, 30])
        (tmp_path / "bad.xml").write_text(text[:start] + dice.choice('9f"< ') + text[end:])
        result = topology("--input", tmp_path / "bad.xml", "--tasks", 3, status=None)
        assert result.returncode in (0, 2), result.stderr
        refused += "bad.xml: not a topology" in result.stderr
    assert refused > 10
