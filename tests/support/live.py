"""A command under `rankscope run` that tests can ask while it runs."""

import json
import os
import signal
import subprocess
import time

from cluster import wait_for
from harness import LOCAL_MPI, RANKSCOPE, Profile, run


class Live:
    """Its output goes to files in `folder`, which is also its home."""

    def __init__(self, folder, *command, options=(), env=None):
        self.folder, self.path = folder, folder / "p.h5"
        self.env = {"HOME": str(folder), **(env or {})}
        with open(folder / "out", "w") as output, open(folder / "errors", "w") as errors:
            self.process = subprocess.Popen(
                [str(word) for word in (RANKSCOPE, "run", "-o", "p.h5", *options, "--", *command)],
                cwd=folder, env={**os.environ, **LOCAL_MPI, **self.env}, stdin=subprocess.DEVNULL,
                stdout=output, stderr=errors)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
        self.process.wait(timeout=120)

    def wait_for(self, text, file="out", then=0):
        wait_for(lambda: text in (self.folder / file).read_text(), text)
        time.sleep(then)

    def errors(self):
        """Without the breaks between its lines."""
        return " ".join((self.folder / "errors").read_text().replace("rankscope: ", "").split())

    def ask(self, *words, **options):
        return run(RANKSCOPE, *words, env=self.env, cwd=self.folder, **options)

    def status(self):
        return json.loads(self.ask("status", "p.h5", "--json").stdout)

    def snapshot(self, *options):
        self.ask("snapshot", "p.h5", "-o", "snapshot.h5", *options)
        return Profile(self.folder / "snapshot.h5")

    def finish(self):
        (self.folder / "go").touch()
        self.process.wait(timeout=120)
        return Profile(self.path)
