"""Every benchmark with its peers, one after another: python benchmarks/all.py [NAME]...

It takes about two hours, on a machine that is left idle. docs/benchmarks.md says what to install.
"""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    scripts = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.py"))}
    names = sys.argv[1:] or [name for name in scripts if name not in ("all", "measure", "tuning_problems")]
    failed = []
    for name in names:
        print(f"\n== {name}", flush=True)
        if subprocess.run([sys.executable, "-u", scripts[name]]).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
