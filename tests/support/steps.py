"""Running profiled steps in the sandbox cluster, and looking at what they leave."""

import re
import shlex

from cluster import wait_for
from harness import PROGRAMS, Profile

SCENARIO = PROGRAMS / "scenario"
# Short enough to wait out in a test, and long enough for a busy machine.
QUICK_TIMEOUTS = "peer-timeout=6s"


class Step:
    """One `srun` on two nodes that writes p.h5 in a folder of its own. `seen_at` is where
    this process finds a folder that only the sandbox has."""

    def __init__(self, cluster, *arguments, folder=None, seen_at=None, nodes=2, tasks=2, **options):
        self.cluster = cluster
        self.folder = folder or cluster.folder("step")
        self.path = (seen_at or self.folder) / "p.h5"
        self.srun = cluster.start("srun", "--profile-output=p.h5", "-N", nodes, "-n", tasks,
                                  *arguments, cwd=self.folder, **options)

    def wait_for_ranks(self, count=2):
        """Until that many ranks have done "say=ready"."""
        for _ in range(count):
            assert self.srun.stdout.readline() == "ready\n", self.srun.stderr.read()
        return self

    def finish(self, status=0, timeout=120):
        self.output, errors = self.srun.communicate(timeout=timeout)
        # Whether srun has to queue depends on how soon the job before it has gone.
        self.errors = re.sub(r"(?m)^srun: job \d+ (queued and|has been allocated) .*\n", "", errors)
        assert status is None or self.srun.returncode == status, self.errors
        self.messages = said(self.errors)
        return self

    def profile(self):
        assert self.path.exists(), self.errors
        return Profile(self.path)

    def merge_as_advised(self):
        """Runs the command that the closing lines give, once every agent has ended."""
        self.cluster.wait_idle()
        command = re.search(r"run: (rankscope merge .*)", self.messages)
        assert command, self.messages
        self.cluster.run(*shlex.split(command[1]), cwd=self.folder)
        return self.profile()


def said(errors):
    return "\n".join(line for line in errors.splitlines() if "rankscope: " in line)


def pids(cluster, program, node):
    """Oldest first: for rankscope-agent, the supervisor and then the agent."""
    return sorted(pid for pid, name in cluster.processes(node).items() if name == program)


def send_signal(cluster, signal, targets):
    cluster.root("kill", f"-{signal}", *targets, status=None)


def leftovers(cluster):
    found = [name for name in cluster.processes().values() if name.startswith("rankscope")]
    for node in cluster.nodes:
        for folder in ("/dev/shm", "/var/tmp"):
            found += [path.name for path in cluster.path(folder, node).glob("rankscope*")]
    return found + [path.name for path in cluster.path("/run/rankscope").glob("*")]


def assert_nothing_left(cluster):
    try:
        cluster.wait_idle(timeout=30)
    except AssertionError:
        cluster.run("scancel", "--me")  # One failure should not hold up the tests after it.
        raise
    wait_for(lambda: not leftovers(cluster), f"these to go: {leftovers(cluster)}", timeout=10)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())
