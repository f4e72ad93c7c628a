"""A real 8-rank training step, replayed through the CUPTI path on two nodes."""

from cluster import Cluster
from harness import Profile
from replay import real_traces, scripts_of, write_scripts
from reporting import report_text


def test_the_report_names_the_last_rank(tmp_path):
    scripts = scripts_of(real_traces().glob("dlrm-8-ranks/*.tar.gz"), tmp_path)
    with Cluster(nodes=2, clock_offsets={"node2": 1000}) as cluster:
        folder = cluster.folder("replay")
        cluster.run("srun", "--profile=all", "-N2", "-n8", "--overcommit",
                    *write_scripts(folder, scripts), cwd=folder)
        [path] = folder.glob("*.h5")
        assert Profile(path).attrs["status"] == "complete"
        text = report_text(path)
    assert "8 ranks on 2 nodes" in text
    assert "Rank 7 is last in 5 of 8 rounds, and the others wait 35.6 ms for it." in text
