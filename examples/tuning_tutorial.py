"""A tutorial's two examples of Bayesian tuning: P and PID control of 1 / (s² + 2s + 1), on a unit step.

The plant is no Qube, so this uses ask and tell. It writes tuning-p.png and tuning-pid.png.
"""

import numpy as np
from scipy import signal

import qube_rt

PLANT = [1.0, 2.0, 1.0]
PERIOD, TICKS = 0.01, 1001


def step_response(numerator, denominator):
    top, bottom, _ = signal.cont2discrete((np.trim_zeros(numerator, "f") or [1e-9], denominator), PERIOD)
    return signal.lfilter(top[0], bottom, np.ones(TICKS))


def response(kp, ki=0.0, kd=0.0):
    return step_response([kd, kp, ki], np.polyadd([*PLANT, 0.0], [kd, kp, ki]))


def cost(**gains):
    """The sum of squared errors, plus 100 times the overshoot."""
    y = response(**gains)
    return float(np.sum((1 - y) ** 2) + 100 * max(y.max() - 1, 0))


def example(name, gains, trials):
    study = qube_rt.Study(dict.fromkeys(gains, "0:10:0.1"))
    for _ in range(trials):
        tried = study.ask()
        study.tell(tried, cost(**tried))
    print(f"{name.upper()}: {study.best.values} costs {study.best.cost:.2f} after {trials} trials")
    figure = study.plot(lambda values: (PERIOD * np.arange(TICKS), response(**values)))
    figure.savefig(f"tuning-{name}.png")


if __name__ == "__main__":
    example("p", ["kp"], trials=10)
    example("pid", ["kp", "ki", "kd"], trials=15)
