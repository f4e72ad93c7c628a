"""Headless Chromium on local files, driven over a pipe, with no way to reach a network."""

import base64
import json
import os
import select
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

FLAGS = """--headless --remote-debugging-pipe --no-sandbox --disable-gpu --disable-dev-shm-usage
    --no-first-run --disable-background-networking --disable-component-update --disable-sync
    --disable-default-apps --disable-extensions --disable-domain-reliability --no-pings
    --disable-breakpad --no-proxy-server""".split() + ["--host-resolver-rules=MAP * ~NOTFOUND"]
CONTROL, SHIFT = 2, 8
KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39,
             "ArrowDown": 40}


class Browser:
    """One tab. `problems` collects script errors and requests for anything but the page."""

    def __enter__(self):
        program = shutil.which("chromium") or pytest.skip("chromium is not installed")
        self._home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        # Chromium reads commands from descriptor 3 and answers on 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", program, *FLAGS,
             f"--user-data-dir={self._home.name}", "about:blank"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0,
            env={**os.environ, "HOME": self._home.name})
        self._unread, self._session, self._calls, self.problems = b"", {}, 0, []
        self._loads = 0
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        return self

    def __exit__(self, *error):
        self._process.stdin.close()  # It ends when its pipe does.
        try:
            self._process.wait(20)
        finally:
            self._process.kill()
            self._process.stdout.close()
            self._home.cleanup()

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], 120)[0], "Chromium is silent"
            more = self._process.stdout.read(1 << 20)
            assert more, "Chromium ended"
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        method, details = message.get("method"), message.get("params")
        self._loads += method == "Page.loadEventFired"
        if method in ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"):
            self.problems.append(details)
        if method == "Network.requestWillBeSent" and details["type"] != "Document":
            if not details["request"]["url"].startswith("data:"):
                self.problems.append(details["request"]["url"])
        return message

    def call(self, method, **params):
        self._calls += 1
        command = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != self._calls:
            pass
        assert "error" not in message, message
        return message["result"]

    def evaluate(self, script):
        """The script's value, two frames from now so that canvases are up to date."""
        frame = "await new Promise(requestAnimationFrame);"
        answer = self.call("Runtime.evaluate", awaitPromise=True, returnByValue=True,
                           expression=f"(async () => {{ {frame} {frame} return {script}; }})()")
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def set_scheme(self, scheme):
        self.call("Emulation.setEmulatedMedia",
                  features=[{"name": "prefers-color-scheme", "value": scheme}])

    def open(self, path, width=1400, height=900, scheme="light", fragment=""):
        # Going to the same file with another fragment would not load it again.
        self._load("about:blank")
        self.problems.clear()
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)
        self.set_scheme(scheme)
        self._load(Path(path).as_uri() + fragment)
        state = self.wait_for("document.body.dataset.state")
        assert state == "ready" and not self.problems, self.problems

    def _load(self, url):
        loads = self._loads
        self.call("Page.navigate", url=url)
        while self._loads == loads:
            self._receive()

    def wait_for(self, script):
        deadline = time.monotonic() + 120
        while not (value := self.evaluate(script)):
            assert time.monotonic() < deadline, script
        return value

    def fragment(self):
        """The address from "#" on, once the page has written its last change there."""
        self.wait_for("address.timer === null")
        return self.evaluate("location.hash")

    def back(self):
        self.fragment()
        self.evaluate("await new Promise((done) => { onpopstate = done; history.back(); })")

    def _on(self, selector, script):
        return self.evaluate(f"((e) => {script})(document.querySelector({json.dumps(selector)}))")

    def text(self, selector="body"):
        return self._on(selector, "e.checkVisibility() ? e.innerText : ''")

    def box(self, selector):
        """Scrolls to an element, and gives its left, top, width and height on the screen."""
        self._on(selector, "e.scrollIntoView({block: 'center'})")
        box = self._on(selector, "e.getBoundingClientRect().toJSON()")
        return box["left"], box["top"], box["width"], box["height"]

    def pixels(self, selector):
        return self._on(selector, "e.toDataURL()")

    def mouse(self, kind, x, y, **details):
        self.call("Input.dispatchMouseEvent", type=f"mouse{kind}", x=x, y=y, **details)

    def hover(self, x, y):
        """The tooltip's text."""
        self.mouse("Moved", x, y)
        return self.text("#tip")

    def drag(self, x, y, to_x, clicks=1):
        self.mouse("Pressed", x, y, button="left", buttons=1, clickCount=clicks)
        self.mouse("Moved", to_x, y, button="left", buttons=1)
        self.mouse("Released", to_x, y, button="left", clickCount=clicks)

    def click(self, x, y, clicks=1):
        self.drag(x, y, x, clicks)

    def tap(self, x, y):
        for kind, points in (("touchStart", [{"x": x, "y": y}]), ("touchEnd", [])):
            self.call("Input.dispatchTouchEvent", type=kind, touchPoints=points)

    def keys(self, *keys, modifiers=0):
        for key in keys:
            text = "\r" if key == "Enter" else key * (len(key) == 1)
            code = KEY_CODES.get(key) or ord(key.upper())
            for kind in ("keyDown", "keyUp"):
                self.call("Input.dispatchKeyEvent", type=kind, key=key, text=text,
                          windowsVirtualKeyCode=code, modifiers=modifiers)

    def focus(self, selector):
        self._on(selector, "e.focus()")

    def press(self, label, within="body"):
        """Clicks the first button or link with this text."""
        self.evaluate(f"[...document.querySelectorAll('{within} :is(button, a)')]"
                      f".find((b) => b.textContent === {json.dumps(label)}).click()")

    def type(self, selector, text):
        self._on(selector, "(e.focus(), e.select())")
        self.call("Input.insertText", text=text)

    def screenshot(self, path, selector="body"):
        box = self._on(selector, "({...e.getBoundingClientRect().toJSON(), scrollY})")
        clip = {"x": box["x"], "y": box["y"] + box["scrollY"], "width": box["width"],
                "height": box["height"], "scale": 1}
        image = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        Path(path).write_bytes(base64.b64decode(image["data"]))
