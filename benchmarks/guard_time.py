"""From the last write until the stand-in Qube is off, after a kill and a hang: python benchmarks/guard_time.py"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SUPPORT = Path(__file__).resolve().parents[1] / "tests" / "support"
REPEATS = 10


def time_to_off(fate: signal.Signals) -> float:
    from fake_qube import FakeQube
    from parts import QUBE, until

    with tempfile.TemporaryDirectory() as folder:
        device = FakeQube.create(folder, real_time=1)
        path = os.pathsep.join(filter(None, [str(SUPPORT), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"FAKE_QUBE": folder, "QUBE_RT_STATE": folder, "PYTHONPATH": path}
        Path(folder, "rig.toml").write_text('driver = "qube2"\nhoming = false')
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        run = subprocess.Popen([*QUBE, "run", "--rig", "rig.toml"], cwd=folder, env=environment, **pipes)
        until(lambda: device.enabled and device.green and not device.red)  # the start-up is over
        time.sleep(0.3)
        run.send_signal(fate)
        run.communicate()
        assert device.is_off
        return device.off_at - device.written_at


if __name__ == "__main__":
    sys.path.append(str(SUPPORT))
    for label, fate in (("kill -9", signal.SIGKILL), ("hang", signal.SIGSTOP)):
        print(f"{label}: off within {max(time_to_off(fate) for _ in range(REPEATS)) * 1e3:.0f} ms")
