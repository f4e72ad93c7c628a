"""How fast the page of a 1,000-rank profile opens and pans, in headless Chromium with no GPU."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
import scenes  # noqa: E402
from browser import Browser  # noqa: E402
from figures import read_arguments, spread  # noqa: E402
from harness import RANKSCOPE, run  # noqa: E402

QUICK = read_arguments(__doc__).quick
STEPS, ROUNDS, FRAMES = (10, 1, 10) if QUICK else (500, 7, 120)

# Every frame gets a key press, and must show another period than the one before.
PAN = """await (async () => {
  const canvas = document.querySelector(".lanes canvas");
  const began = performance.now();
  for (let frame = 0; frame < %d; frame++) {
    const before = address.text("from");
    canvas.dispatchEvent(new KeyboardEvent("keydown", { key: "%s"[frame %% 2] }));
    if ("%s" !== "xx" && address.text("from") === before) throw new Error("it did not pan");
    await new Promise(requestAnimationFrame);
  }
  return performance.now() - began;
})()"""


def frame_rate(browser, keys):
    return 1000 * FRAMES / browser.evaluate(PAN % (FRAMES, keys, keys))


def main(folder):
    profile, page = scenes.crowd(1000, 125, STEPS).write(folder / "p.h5"), folder / "page.html"
    run(RANKSCOPE, "report", profile, "--html", page)
    opening, panning, resting = [], [], []
    with Browser() as browser:
        for _ in range(ROUNDS):
            began = time.monotonic()
            browser.open(page, fragment=f"#from=0&to={STEPS * 8_000_000}")
            opening.append(time.monotonic() - began)
            assert "Rank 666" in browser.text(".finding")
            resting.append(frame_rate(browser, "xx"))
            panning.append(frame_rate(browser, "da"))
    print(f"1,000 ranks and {3000 * STEPS:,} events: a page of {page.stat().st_size / 1e6:.1f} MB")
    print(f"  opens in {spread(opening, 's')}")
    print(f"  pans at {spread(panning, 'frames a second', 0)}, with four fifths of the run in view")
    print(f"  rests at {spread(resting, 'frames a second', 0)}")


if shutil.which("chromium"):
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
else:
    print("Chromium is not installed, so the page is left out.")
