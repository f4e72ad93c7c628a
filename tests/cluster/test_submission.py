"""How the plugin reads the command lines of srun and sbatch."""

import json

from harness import Profile
from steps import names_in, said


def test_multi_prog_is_profiled_wherever_the_flag_stands(cluster):
    folder = cluster.folder("multi")
    (folder / "programs").write_text("0 hostname\n")
    cluster.run("srun", "-n1", "--multi-prog", "--profile=all", "programs", cwd=folder)
    (path,) = folder.glob("*.h5")
    assert Profile(path).run["command"] == "programs"


def test_the_working_folder_may_be_joined_to_its_flag(cluster):
    folder = cluster.folder("chdir")
    cluster.run("srun", f"-D{folder}", "--profile-output=p.h5", "true")
    assert names_in(folder) == ["p.h5"]


def test_a_job_name_that_is_also_a_program_hides_no_flag(cluster):
    result = cluster.run("srun", "-Q", "-J", "test", "--profile=none", "pwd", cwd="/usr",
                         env={"SLURM_PROFILE": "all"})
    assert (result.stdout, result.stderr) == ("/usr\n", "")


def test_sbatch_keeps_every_tag(cluster):
    folder = cluster.folder("tags")
    cluster.run("sbatch", "--wait", "--profile-tag=a=1", "--profile-tag=b=2", "--wrap",
                "srun --profile-tag=c=3 --profile-output=p.h5 true", cwd=folder)
    assert json.loads(Profile(folder / "p.h5").run["tags"]) == {"a": "1", "b": "2", "c": "3"}


def test_sbatch_refuses_an_output_that_cannot_be_written(cluster):
    result = cluster.run("sbatch", "--profile-output=/usr/p.h5", "--wrap", "true", status=1)
    assert "cannot write the profile to /usr/p.h5" in result.stderr


def test_a_queued_job_runs_even_if_its_output_turns_out_to_be_unusable(cluster):
    folder = cluster.folder("unusable")
    cluster.run("sbatch", "--wait", "-o", "log", "--profile-output=%q{UNSET}/p.h5", "--wrap",
                "srun echo ran", cwd=folder)
    log = (folder / "log").read_text()
    assert log.endswith("ran\n") and "this step runs unprofiled: the variable UNSET" in said(log)
