"""A real Slurm cluster in private namespaces, kept alive for the tests of one module.

    @pytest.fixture(scope="module")
    def cluster():
        with Cluster(nodes=2) as cluster:
            yield cluster
"""

import contextlib
import ctypes
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from harness import BUILD, PRIVATE, SOURCE

SANDBOX = SOURCE / "share" / "scripts" / "sandbox-cluster"
PLUGIN = PRIVATE / "spank_rankscope.so"
STATE = "/run/sandbox"
SYSTEM_PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

USER_ENVIRONMENT = {
    "HOME": f"{STATE}/home",
    "USER": "sandbox",
    "LOGNAME": "sandbox",
    "LANG": "C.UTF-8",
    "SLURM_CONF": f"{STATE}/etc/slurm.conf",
    # Every node shares the same few cores.
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader,tcp",
}


def require_sandbox():
    """Skips the test, saying why, where no sandbox can start."""
    check = subprocess.run([SANDBOX, "--check"], capture_output=True, text=True)
    if check.returncode != 0:
        pytest.skip(check.stderr.strip())


def wait_for(condition, what, timeout=60):
    """Gives the first true result of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.1)
    return result


def _only_child(pid):
    return int(subprocess.check_output(["pgrep", "-P", str(pid)]))


def _set_namespace_for_children(pid):
    with open(f"/proc/{pid}/ns/pid") as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0) != 0:
            raise OSError(ctypes.get_errno(), "setns")


class Cluster:
    """Nodes node1..nodeN and a head. `plugin=None` loads none; `share` names more folders that
    the ordinary user must reach. `work` is a scratch folder with the same path everywhere."""

    def __init__(self, nodes=2, plugin_args="", *, cpus=None, gpus=0, plugin=PLUGIN,
                 no_plugin_on=(), clock_offsets=None, slurm_conf=(), share=(),
                 bin_folder=BUILD / "bin", flags=()):
        self.nodes = [f"node{index + 1}" for index in range(nodes)]
        self.plugin = plugin if plugin != PLUGIN or PLUGIN.exists() else None
        self.environment = {**USER_ENVIRONMENT, "PATH": f"{bin_folder}:{SYSTEM_PATH}"}
        self._started = []
        folders = [folder for folder in (BUILD, SOURCE / ".deps", *share) if Path(folder).exists()]
        options = [
            ("--nodes", nodes), ("--cpus", cpus), ("--gpus", gpus), ("--plugin", self.plugin),
            ("--plugin-args", plugin_args),
            *(("--no-plugin-on", node) for node in no_plugin_on),
            *(("--clock-offset", f"{node}={by}") for node, by in (clock_offsets or {}).items()),
            *(("--slurm-conf", line) for line in slurm_conf),
            *(("--share", folder) for folder in folders)]
        self._options = [str(word) for pair in options if pair[1] for word in pair] + [*flags]

    def __enter__(self):
        require_sandbox()
        self.uid = int(subprocess.check_output([SANDBOX, "--user-id"]))
        self.work = Path(tempfile.mkdtemp(prefix="rankscope-cluster-", dir="/tmp"))
        self.work.chmod(0o755)
        os.chown(self.work, self.uid, self.uid)
        # The sandbox lives until its input ends, so it also goes if pytest is killed.
        self._sandbox = subprocess.Popen(
            [SANDBOX, *self._options, "--", "sh", "-c", "echo ready; exec cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=self.work)
        if self._sandbox.stdout.readline() != "ready\n":
            self.__exit__()
            raise RuntimeError("the sandbox cluster did not start")
        self._init = _only_child(_only_child(self._sandbox.pid))
        return self

    def __exit__(self, *error):
        for process in self._started:  # A PID namespace cannot end before these are reaped.
            process.kill()
            process.wait()
        self._sandbox.communicate(timeout=120)
        shutil.rmtree(self.work)

    def folder(self, name):
        """A new folder under `work` that belongs to the ordinary user."""
        path = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.work))
        path.chmod(0o755)
        os.chown(path, self.uid, self.uid)
        return path

    def start(self, *command, env=None, cwd=None, node=None, root=False, **options):
        """A Popen whose pid is the command's own, with its output piped as text by default."""
        enter = ["nsenter", "--target", self._init, "--mount", "--net", "--uts", "--ipc"]
        if node:
            holder = self.path(f"{STATE}/{node}.pid").read_text().strip()
            enter += ["nsenter", "--target", holder, "--mount", "--net", "--uts"]
        if not root:
            enter += ["setpriv", "--reuid", self.uid, "--regid", self.uid, "--init-groups"]
        variables = {**self.environment, **(env or {})}
        enter += ["env", "-i", "-C", cwd or self.work]
        enter += [f"{name}={value}" for name, value in variables.items() if value is not None]
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE,
                    "stderr": subprocess.PIPE, "text": True, "errors": "replace"}
        _set_namespace_for_children(self._init)
        try:
            process = subprocess.Popen([str(word) for word in (*enter, *command)],
                                       env={"PATH": SYSTEM_PATH}, **{**defaults, **options})
        finally:
            _set_namespace_for_children(os.getpid())
        self._started.append(process)
        return process

    def run(self, *command, status=0, timeout=120, input=None, **options):
        """Runs a command to its end as the ordinary user. `status=None` accepts any status."""
        process = self.start(*command, stdin=subprocess.PIPE, **options)
        try:
            output, errors = process.communicate(input, timeout=timeout)
        except subprocess.TimeoutExpired as expired:
            process.kill()
            pytest.fail(f"{command} took over {timeout} s\n{expired.stdout}\n{expired.stderr}")
        assert status is None or process.returncode == status, (
            f"{command} gave {process.returncode}\n{output}\n{errors}")
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def root(self, *command, node=None, **options):
        """Runs a command as root on the head or a node. Process ids are the sandbox's own."""
        return self.run(*command, node=node, root=True, **options)

    def path(self, path, node=None):
        """Where this process finds a file of the head or a node, such as one in /var/tmp."""
        root = Path(f"/proc/{self._init}/root")
        if node:
            root /= f"proc/{self.path(f'{STATE}/{node}.pid').read_text().strip()}/root"
        return root / str(path).lstrip("/")

    def processes(self, node=None):
        """{pid inside the sandbox: program name} of the live processes, on one node or all."""
        def network(process):
            return os.readlink(process / "ns" / "net")

        wanted = node and network(self.path("/", node).parent)
        found = {}
        for process in self.path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):  # It ended meanwhile.
                program = Path(os.readlink(process / "exe")).name
                if not node or network(process) == wanted:
                    found[int(process.name)] = program
        return found

    def set_plugin_args(self, arguments=""):
        """Takes effect from the next command."""
        self.path(f"{STATE}/etc/plugstack.conf").write_text(f"optional {self.plugin} {arguments}\n")

    def wait_idle(self, timeout=60):
        """Waits until no job is left, and asserts that no node was drained or went down."""
        wait_for(lambda: not self.run("squeue", "--noheader").stdout, "the jobs to end", timeout)
        states = self.run("sinfo", "--noheader", "--Node", "--format=%T %N %E").stdout
        states = states.replace("planned", "idle")  # The backfill scheduler clears that late.
        assert [line.split()[0] for line in states.splitlines()] == ["idle"] * len(self.nodes), (
            states)

    def log(self, node="head"):
        """slurmd's and slurmstepd's log on a node; slurmctld's on the head."""
        return self.path(f"{STATE}/log/{node}.log").read_text(errors="replace")
