"""Headless Chromium, driven over its DevTools pipe."""

import base64
import json
import os
import select
import shutil
import subprocess

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
PATIENCE_S = 120


class Browser:
    def __init__(self, profile):
        flags = [
            "--headless",
            "--remote-debugging-pipe",
            "--no-sandbox",
            "--no-first-run",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-extensions",
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "--hide-scrollbars",
            f"--user-data-dir={profile}",
        ]
        # The browser reads commands from descriptor 3, and answers on 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", CHROMIUM, *flags, "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._unread = b""
        self._calls = 0
        self._session = None
        self._events = []
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        self._session = None
        with self._process:
            try:
                self.call("Browser.close")
                self._process.wait(PATIENCE_S)
            finally:
                self._process.kill()

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], PATIENCE_S)[0], "the browser does not answer"
            more = os.read(self._process.stdout.fileno(), 1 << 20)
            assert more, "the browser has ended"
            self._unread += more
        text, self._unread = self._unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self._events.append(message)
        return message

    def call(self, method, **parameters):
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": parameters}
        if self._session:
            request["sessionId"] = self._session
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != self._calls:
            pass
        assert "error" not in message, message
        return message["result"]

    def _seen(self, method):
        return [event["params"] for event in self._events if event["method"] == method]

    def open(self, path, dark=False, width=1280, height=900):
        """Returns how many milliseconds the page took until all of it was drawn."""
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call("Emulation.setEmulatedMedia", features=[scheme])
        self._events.clear()
        self._url = path.as_uri()
        self.call("Page.navigate", url=self._url)
        while not self._seen("Page.loadEventFired"):
            self._receive()
        self.wait_for("document.body.dataset.ready || $('loading').textContent.includes('could not')")
        assert self.problems() == []
        return int(self.evaluate("document.body.dataset.ready"))

    def problems(self):
        """Exceptions, console messages and requests for anything but the page, since it was opened."""
        requests = [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]
        return [
            *self._seen("Runtime.exceptionThrown"),
            *self._seen("Runtime.consoleAPICalled"),
            *self._seen("Log.entryAdded"),
            *(url for url in requests if url != self._url and not url.startswith("data:")),
        ]

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def wait_for(self, condition):
        self.evaluate(
            f"(async () => {{ while (!({condition})) await new Promise(r => setTimeout(r, 10)); }})()"
        )

    def text(self, selector):
        return self.evaluate(f"document.querySelector({json.dumps(selector)}).innerText")

    def point(self, selector, across=0.5, down=0.5):
        """Scrolls to the element, and gives a point in it by shares of its width and height."""
        return self.evaluate(
            f"""{{ const element = document.querySelector({json.dumps(selector)});
                element.scrollIntoView({{block: "center"}});
                const box = element.getBoundingClientRect();
                ({{x: box.left + box.width * {across}, y: box.top + box.height * {down}}}) }}"""
        )

    def hover(self, point):
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **point)

    def drag(self, start, end, shift=False, count=1):
        self.hover(start)
        for kind, point in (("mousePressed", start), ("mouseMoved", end), ("mouseReleased", end)):
            self.call(
                "Input.dispatchMouseEvent",
                type=kind,
                button="left",
                clickCount=count,
                modifiers=8 * shift,
                **point,
            )

    def click(self, selector, across=0.5, down=0.5, count=1):
        point = self.point(selector, across, down)
        self.drag(point, point, count=count)

    def screenshot(self, path, height=None):
        width, full_height = self.evaluate("[innerWidth, document.documentElement.scrollHeight]")
        clip = {"x": 0, "y": 0, "width": width, "height": height or full_height, "scale": 1}
        image = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(image["data"]))
