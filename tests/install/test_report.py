"""The memory report in a real browser."""

import json
import os
import re
import shutil
from html import unescape

import numpy as np
import pytest

import mxkeel
from harness import keel, native
from mxkeel import report

# The page allows no scripts, so another page measures it through a frame.
PROBE = """<iframe src="report.html" width="1000" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, box = name => page.querySelector(name).getBoundingClientRect();
  document.querySelector("pre").textContent = JSON.stringify({
    text: page.body.innerText,
    tags: [...new Set([...page.querySelectorAll("*")].map(element => element.localName))],
    use: box(".use"), limit: box(".limit"), request: box(".request"),
    label: box(".bad"), chart: box("svg"),
  });
};</script>"""


def test_the_page_shows_the_failure_and_keeps_names_as_text(model, tmp_path):
    mxkeel.keep_memory_history()
    try:
        with keel.headroom(32 << 20), pytest.raises(MemoryError):
            mxkeel.Predictor(*model[:2], {"data": (40, 3, 64, 64)})(data=np.ones((40, 3, 64, 64)))
        snapshot = mxkeel.memory_snapshot()
    finally:
        mxkeel.keep_memory_history(0)
    (tmp_path / "report.html").write_text(report.render(snapshot, "<script>name</script>"))
    (tmp_path / "probe.html").write_text(PROBE)
    quiet = "quic", "gpu", "background-networking", "component-update", "sync"
    options = ["--headless", "--no-first-run", "--allow-file-access-from-files", "--dump-dom"]
    options += [f"--user-data-dir={tmp_path / 'profile'}", *(f"--disable-{name}" for name in quiet)]
    options += ["--no-sandbox"] * (os.geteuid() == 0)
    browser = shutil.which("chromium") or "google-chrome"
    document = native.run(browser, *options, (tmp_path / "probe.html").as_uri())[0].decode()
    seen = json.loads(unescape(re.search("<pre>(.*)</pre>", document, re.S)[1]))

    assert "<script>name</script>" in seen["text"]
    assert "Convolution in <img src=x onerror=alert(1)>conv1_fwd asked for 17.6 MiB" in seen["text"]
    # Between two convolutions, the channels come last.
    assert "float32 (40, 62, 62, 32)" in seen["text"]
    assert not {"img", "script"} & set(seen["tags"])
    # The use stays below the limit, and the request goes across it from the use at that moment.
    assert seen["request"]["top"] < seen["limit"]["top"] < seen["use"]["top"]
    live = [event["live"] for event in snapshot["events"]]
    fallen = max(live) - snapshot["failure"]["pool"]["live"]
    below_peak = fallen * seen["request"]["height"] / (17.6 * 2**20)
    assert seen["request"]["bottom"] == pytest.approx(seen["use"]["top"] + below_peak, abs=3)
    for edge, sign in ("top", 1), ("left", 1), ("right", -1):
        assert sign * seen["label"][edge] >= sign * seen["chart"][edge]
