import subprocess
import sys

from tests.shared import ROOT


def test_the_feature_service_answers_its_requests(server):
    command = [sys.executable, ROOT / "examples/feature_service.py", server.address]
    output = subprocess.check_output(command, text=True, timeout=120)
    assert "history:     (1, 50)" in output
    assert "rows=100, int64, weighted" in output
    assert "400 requests" in output
