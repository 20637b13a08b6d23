"""mypy finds each mistake in a user's script, and nothing else."""

import re
import subprocess
import sys

from tests.shared import ROOT

SCRIPT = ROOT / "tests/api/user_script.py"


def test_each_planted_mistake_is_caught():
    planted = {
        number: found[1]
        for number, line in enumerate(SCRIPT.read_text().splitlines(), 1)
        if (found := re.search(r"# mistake: (\S+)", line))
    }
    command = [sys.executable, "-m", "mypy", SCRIPT]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    errors = re.findall(r"^\S+?:(\d+): error: .*\[(\S+)\]$", report, re.MULTILINE)
    assert len(planted) > 20
    assert set(planted.items()) <= {(int(line), code) for line, code in errors}, report
    assert {int(line) for line, _ in errors} == set(planted), report
