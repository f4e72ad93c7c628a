"""Times `rankscope import` on a large PyTorch trace, against Python's json.load reading it."""

import json
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))

from figures import read_arguments, spread  # noqa: E402
from harness import RANKSCOPE, run  # noqa: E402
from other_tools import EPOCH_US, pytorch_trace  # noqa: E402

STEPS = 100


def write_trace(path, size):
    """Gives how many events a profile keeps of it: all but the waits of polls."""
    events = pytorch_trace(0, ranks=1, steps=STEPS)["traceEvents"]
    for event in events:
        event["args"].update({"External id": 123456, "Input Dims": [[64, 1024], [1024, 4096], []]})
    blocks = 0
    with open(path, "w") as file:
        file.write('{"traceEvents": [')
        while file.tell() < size:
            file.write("".join(f"{json.dumps(event)},\n" for event in events))
            blocks += 1
            for event in events:
                event["ts"] += STEPS * 10_000
                if "correlation" in event["args"]:
                    event["args"]["correlation"] += 10 * STEPS
        file.write(json.dumps({"ph": "i", "name": "Record Window End", "ts": EPOCH_US}) + "]}")
    return blocks * (len(events) - STEPS)


def timed(*command):
    """Gives the seconds, the largest process's peak in MiB, and what it said."""
    start = time.perf_counter()
    said = run("/usr/bin/time", "-f", "%M", *command, timeout=600).stderr
    return time.perf_counter() - start, int(said.split()[-1]) / 1024, said


def main():
    size, rounds = (10**7, 1) if read_arguments(__doc__).quick else (10**9, 3)
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        events = write_trace(trace, size)
        load = "import json, os, sys; kept = json.load(open(sys.argv[1])); os._exit(0)"
        results = [(timed(RANKSCOPE, "import", trace, "-o", folder),
                    timed(sys.executable, "-c", load, trace))
                   for _ in range(rounds)]
    assert all(f"{events:,} events" in ours[2] for ours, _ in results)
    print(f"a generated trace of {size / 1e6:,.0f} MB and {events:,} events; {rounds} rounds")
    for column, name in enumerate(("rankscope import", "json.load")):
        print(f"{name:18}{spread([pair[column][0] for pair in results], 's')}, "
              f"{max(pair[column][1] for pair in results):.0f} MiB")
    print("ratio in a round ", spread([ours[0] / theirs[0] for ours, theirs in results], "times"))


if __name__ == "__main__":
    main()
