"""Every benchmark, one after another. Run it on an otherwise idle machine.

    /usr/bin/python3 tests/bench/all.py [--quick]
"""

import subprocess
import sys
from pathlib import Path

ITSELF = Path(__file__).resolve()

if __name__ == "__main__":
    failed = []
    for script in sorted(set(ITSELF.parent.glob("*.py")) - {ITSELF}):
        print(f"\n== {script.name}", flush=True)
        if subprocess.run([sys.executable, "-B", script, *sys.argv[1:]]).returncode != 0:
            failed.append(script.name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
