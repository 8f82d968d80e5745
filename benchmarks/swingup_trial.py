"""The swing-up trial, on seeds that no tuning used: python benchmarks/swingup_trial.py [CONTROLLER]"""

import sys

import qube_rt

FIRST_SEED = 7_000_000

if __name__ == "__main__":
    controller = sys.argv[1] if sys.argv[1:] else "swingup"
    for period in (0.01, 0.005, 0.002) if controller == "swingup" else (0.01,):
        for vary in (False, True):
            results = qube_rt.swing_up_trial(controller, vary=vary, period=period, seed=FIRST_SEED)
            print(
                f"{period * 1e3:g} ms, {'varied' if vary else 'default'}: {results.success:.1%}, "
                f"catch {results.catch_time:.2f} s, steady alpha {results.steady_alpha:.4f} rad, "
                f"theta {results.steady_theta:.3f} rad, u {results.steady_u:.2f} V, "
                f"{results.safety_stops} safety stops, {results.hard_stops} hard stops"
            )
