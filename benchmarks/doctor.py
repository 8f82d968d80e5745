"""How well `qube doctor` measures varied simulated rigs: python benchmarks/doctor.py [FIRST_SEED] [COUNT]"""

import logging
import math
import sys
from collections import Counter

import numpy as np

import qube_rt


def study(name: str, seeds: range, period: float = 0.01) -> None:
    outcomes: Counter[str] = Counter()
    errors: dict[str, list[float]] = {}
    for seed in seeds:
        rig = qube_rt.make_rig(name, vary=seed)
        found, truth = qube_rt.doctor(rig, yes=True, fast=True, period=period), rig.true_parameters
        outcomes.update(f"{check.name}: {check.outcome}" for check in found.checks if check.outcome != "pass")
        true = {"latency": rig.true_latency, "dead_band": truth["dead_band"]}
        if "Jp" in truth:
            swing = math.tau * math.sqrt(truth["Jp"] / (truth["mp"] * 9.81 * truth["l"]))
            true |= {"pendulum_period": swing, "nearest_stop": rig.limits.hard_stop, "arm_offset": 0.0}
        true["current_scale"] = 1.0
        for key in true.keys() & found.measured.keys():
            errors.setdefault(key, []).append(abs(found.measured[key] - true[key]))
        for key in {"Rm", "Jr"} & found.measured.keys():
            errors.setdefault(f"{key}, as a share", []).append(abs(found.measured[key] / truth[key] - 1))
    print(f"{name}, {len(seeds)} rigs. Other than a pass: {dict(outcomes)}")
    for key, values in sorted(errors.items()):
        print(f"  {key}: error median {np.median(values):.2g}, worst {max(values):.2g}, of {len(values)}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    first, count = map(int, sys.argv[1:3]) if sys.argv[1:] else (2000, 100)
    for name in ("sim:furuta", "sim:disk"):
        study(name, range(first, first + count))
