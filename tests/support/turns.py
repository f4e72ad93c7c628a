"""Runs commands side by side in short turns, so that a machine whose speed wanders slows all alike.

Only one job runs at a time, with every process that it started: its agent takes time from its own
ranks, as in a plain run. The others are stopped meanwhile.
"""

import contextlib
import ctypes
import os
import random
import re
import select
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from harness import LOCAL_MPI

TURN_SECONDS = 0.05
PR_SET_CHILD_SUBREAPER = 36
# mpirun would pass SIGCONT on, and say so.
UNFORWARDED = {"OMPI_MCA_ess_base_forward_signals": "none"}
SPINNING = {"OMPI_MCA_mpi_yield_when_idle": "0"}


def children_of(pid):
    """Of this process, only its main thread's: what other threads start takes no turns."""
    found = []
    with contextlib.suppress(OSError):  # It ended meanwhile.
        for thread in [pid] if pid == os.getpid() else os.listdir(f"/proc/{pid}/task"):
            found += map(int, Path(f"/proc/{pid}/task/{thread}/children").read_text().split())
    return found


class Job:
    """After take_turns: `output`, and the time that it ran between two moments of time.time()."""

    def __init__(self, command, cwd, env=None):
        self.command = [str(word) for word in command]
        self.cwd, self.env = cwd, {**os.environ, **LOCAL_MPI, **UNFORWARDED, **(env or {})}
        self.output = ""
        self._arrivals = []  # the output's length, and when it reached that
        self._turns = []
        self._process = None
        self._roots = []  # the command, and the daemons that it orphaned
        self._stopped = []

    def seconds_between(self, begin, end):
        return sum(max(0, min(end, stop) - max(begin, start)) for start, stop in self._turns)

    def when_printed(self, pattern):
        offset = re.search(pattern, self.output, re.MULTILINE).start()
        return next(moment for length, moment in self._arrivals if length > offset)

    def _start(self):
        self._errors = tempfile.TemporaryFile("w+", errors="replace")
        self._process = subprocess.Popen(self.command, cwd=self.cwd, env=self.env,
                                         stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                         stderr=self._errors)

    def _send(self, number):
        for pid in reversed(self._stopped):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def _read_until(self, deadline):
        pipe = self._process.stdout
        while select.select([pipe], [], [], max(0, deadline - time.time()))[0]:
            if not (data := os.read(pipe.fileno(), 1 << 16)):
                return time.sleep(max(0, deadline - time.time()))
            self.output += data.decode(errors="replace")
            self._arrivals.append((len(self.output), time.time()))

    def _stop(self):
        """Parents go first, so that none starts a child unseen."""
        self._stopped = list(self._roots)
        for pid in self._stopped:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)
            self._stopped += children_of(pid)

    def _take_turn(self):
        others = set(children_of(os.getpid())) - set(self._roots)
        start = time.time()
        self._send(signal.SIGCONT) if self._process else self._start()
        self._read_until(start + TURN_SECONDS)
        self._roots = [pid for pid in children_of(os.getpid()) if pid not in others]
        self._stop()
        self._turns.append((start, time.time()))

    def _has_ended(self):
        if self._process.poll() is None:
            return False
        self._send(signal.SIGCONT)
        self._stopped = []
        self.output += self._process.communicate()[0].decode(errors="replace")
        for pid in set(self._roots) - {self._process.pid}:
            os.waitpid(pid, 0)
        with self._errors as errors:
            errors.seek(0)
            assert self._process.returncode == 0, f"{self.command}\n{self.output}\n{errors.read()}"
        return True


def take_turns(jobs):
    """Runs the jobs to their ends, in a new order each time round."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    running = list(jobs)
    try:
        while running:
            for job in random.sample(running, len(running)):
                job._take_turn()
                if job._has_ended():
                    running.remove(job)
    finally:
        for job in running:
            job._send(signal.SIGCONT)


def lammps_loop_seconds(job):
    return job.seconds_between(job.when_printed(r"^ *Step "), job.when_printed("^Loop time"))
