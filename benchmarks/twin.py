"""Fitting and loading: python benchmarks/twin.py [real] [fit] [large]

`real` needs QUBE_RECORDINGS. `large` takes about 10 minutes and 4 GB of disk.
"""

import numpy as np
from measure import command, public, run_parts, seconds

import qube_rt

FIRST_SEED = 7_000_000


def real() -> None:
    train, validation = public("train"), public("validation")
    models = {"datasheet": ["datasheet"], "default rig": ["sim:furuta"]}
    for name, residual in (("dnn", False), ("residual", True)):
        models[name] = [qube_rt.fit_dnn(train, residual=residual, seed=seed) for seed in range(2)]
    for name, seeds in models.items():
        rows = qube_rt.score(seeds, validation).rows
        print(name, *("{theta:.4f} / {alpha:.4f}".format(**row.rmse) for row in rows), sep=";  ", flush=True)


def fit() -> None:
    def figures(p: dict[str, float]) -> np.ndarray:
        return np.array([p["km"] / (p["Rm"] * p["Jr"]), p["Jp"], p["r"]])

    errors, times = [], []
    for seed in range(FIRST_SEED, FIRST_SEED + 10):
        rig = qube_rt.make_rig(vary=seed)
        qube_rt.collect(rig, fast=True, seed=seed, log="two.mcap", overwrite=True)
        times.append(seconds(command, "fit", "physics", "two.mcap", "--yes", repeats=1))
        errors.append(
            abs(figures(qube_rt.make_rig("rig.toml").parameters) / figures(rig.true_parameters) - 1)
        )
    print(
        f"fit physics, 2 min, worst of 10 rigs: {max(times):.1f} s, errors in %",
        (100 * np.max(errors, 0)).round(2),
    )
    qube_rt.collect(rig, duration=600, fast=True, log="ten.mcap")
    print("fit dnn, 10 min:", command("fit", "dnn", "ten.mcap"), flush=True)


def large() -> None:
    for rows in (600_000, 6_000_000):
        signal = "mix" if rows < 1e6 else "sine"
        command("collect", signal, "--fast", "--duration", str(rows / 100), "--out", "big.mcap", "--yes")
        data = qube_rt.load_data("big.mcap")
        table = np.column_stack([np.arange(len(data)) / 100, data.u, data.x])
        np.savetxt("big.csv", table, "%.9g", ",", header="t,u,theta,alpha,theta_dot,alpha_dot", comments="")
        data.save("big.npz", overwrite=True)
        del data, table
        times = (
            f"{name} {seconds(qube_rt.load_data, name, repeats=1):.2f} s"
            for name in ("big.mcap", "big.csv", "big.npz")
        )
        print(f"{rows:,} rows load from", *times, flush=True)
        if rows == 600_000:
            print("fit dnn:", command("fit", "dnn", "big.mcap", "--yes"), flush=True)


if __name__ == "__main__":
    run_parts(real, fit, large)
