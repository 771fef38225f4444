"""Renders the report in headless Chromium. A parent page measures it, since the report runs no script."""

import html
import json
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support import adversarial_text

pytestmark = pytest.mark.slow

PROBE = """<!doctype html><link rel="icon" href="data:,"><pre id="result"></pre>
<script>
const measurements = {};
function measure(frame) {
  const page = frame.contentDocument, style = frame.contentWindow.getComputedStyle(page.body);
  const sizes = (selector) => [...page.querySelectorAll(selector)].map((node) => node.getBoundingClientRect());
  measurements[frame.id] = {
    title: page.title,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    colours: [style.backgroundColor, style.color],
    injected: page.querySelectorAll("script, img, [onclick]").length,
    sections: page.querySelectorAll("main > section").length,
    tallest_bar: Math.max(...sizes(".histogram i").map((size) => size.height)),
    sample: page.querySelector("article dd").innerText,
  };
  result.textContent = JSON.stringify(measurements);
}
</script>
<iframe id="desktop" width="1200" src="report.html" onload="measure(this)"></iframe>
<iframe id="phone" width="375" src="report.html" onload="measure(this)"></iframe>
"""
BROWSER_FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture
def site():
    """Yield the URL of the measuring page, and the set of requested paths."""
    pages = {
        "/": PROBE.encode(),
        "/report.html": Path(adversarial_text.build_adversarial_versions()[1].path, "report.html").read_bytes(),
    }
    requested_paths = set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.add(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(pages.get(self.path, b""))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", requested_paths
        server.shutdown()


@pytest.mark.parametrize("is_dark", [False, True])
def test_adversarial_report_renders_without_overflow_or_requests(site, tmp_path, is_dark):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if browser is None:
        pytest.skip("Chromium is not on the PATH")
    address, requested_paths = site
    flags = [*BROWSER_FLAGS.split(), "--disable-sync", f"--blink-settings=preferredColorScheme={int(not is_dark)}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [browser, "--headless", *flags, f"--user-data-dir={tmp_path}", "--dump-dom", address]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    measurements = json.loads(html.unescape(re.search(r'<pre id="result">(.*?)</pre>', page, re.DOTALL)[1]))

    assert requested_paths == {"/", "/report.html"}
    assert measurements.keys() == {"desktop", "phone"}
    for frame in measurements.values():
        assert frame["title"].startswith("<img src=x>")
        assert (frame["overflow"], frame["injected"], frame["sections"]) == (0, 0, 10)
        assert frame["tallest_bar"] > 100
        assert frame["sample"].startswith(adversarial_text.MARKUP)
        background, foreground = (sum(map(int, re.findall(r"\d+", colour))) / 3 for colour in frame["colours"])
        assert (foreground - background if is_dark else background - foreground) > 180
