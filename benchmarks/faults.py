"""1,000 seeded runs with random faults, over all controllers and drivers: python benchmarks/faults.py"""

import os
import sys
from pathlib import Path

import pytest

if __name__ == "__main__":
    os.environ["QUBE_FAULT_RUNS"] = "1000"
    sys.exit(pytest.main(["-q", str(Path(__file__).parents[1] / "tests/test_random_faults.py")]))
