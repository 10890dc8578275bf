"""The commands of docs/life-of-a-gate.md, as they stand there."""

import json
import re
import sys
from pathlib import Path

from benchmarks.servers import free_port

from helpers import ROOT, downloaded, program, run


def test_the_page_runs_from_top_to_bottom(data, tmp_path):
    downloaded("convnext_atto.d2_in1k")
    downloaded("vit_small_patch14_dinov2.lvd142m")
    program("curl")
    (tmp_path / "clothing").symlink_to(data / "tasks/clothing")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/life-of-a-gate.md").read_text(), re.DOTALL)
    port = free_port()
    start = f"unset OODGATE_BF16; PATH={Path(sys.executable).parent}:$PATH\n"
    start += "trap 'kill %1 2>/dev/null || true; wait' EXIT; set -e\n"
    a_few_seconds = "until curl -s 127.0.0.1:8000/info | grep -q 'detector.:.taught'; do sleep 1; done\n"
    script = "".join([start, *blocks[:-1], a_few_seconds, blocks[-1]]).replace("8000", str(port))
    script = script.replace("oodgate review", f"python {ROOT}/tests/person.py review")
    result = run("timeout", 600, "bash", "-c", script, cwd=tmp_path)
    print(result.stdout)

    before, after = map(float, re.search(r"Caught: unknown +([\d.]+) +([\d.]+) .* better", result.stdout).groups())
    assert after > max(65, before + 20)
    low, high = map(float, re.search(r"Caught +about \d+% \((\d+) to (\d+)\)", result.stdout).groups())
    assert low < after < high
    hats = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    assert sum(reply.get("resembles") == "hat" for reply in hats) > 0.6 * len(hats)
    assert {reply["error_rate"] for reply in hats} == {0.1}
