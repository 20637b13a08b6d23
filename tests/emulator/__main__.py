"""`python -m tests.emulator SCRIPT [args]` runs a script on the emulator. A hazard fails it."""

import runpy
import sys
from pathlib import Path

from tests import emulator

if len(sys.argv) < 2:
    sys.exit(__doc__)
del sys.argv[0]
sys.path.insert(0, str(Path(sys.argv[0]).parent))
emulator.install()
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    if hazards := emulator.take_hazards():
        sys.exit(f"hazards: {hazards}")
