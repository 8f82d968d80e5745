"""Policies trained in three models of one rig, each judged on the rig itself: python examples/ddpg_comparison.py

The default simulated rig plays the true plant. Only the datasheet's policy sees none of its data.
"""

import qube_rt


def compare(seconds: float = 600, effort: float = 1.0, trials: int = 200, **settings):
    data = qube_rt.load_data(qube_rt.collect(duration=seconds, fast=True))
    models = {
        "datasheet equations": "datasheet",
        "fitted equations": qube_rt.fit_physics(data, rig="datasheet"),
        "DNN": qube_rt.fit_dnn(data, rig="datasheet", effort=effort),
    }
    policies = {name: qube_rt.train_ddpg(model=model, **settings) for name, model in models.items()}
    return {row.controller: row for row in qube_rt.evaluate(policies, task="swingup", trials=trials)}


if __name__ == "__main__":
    for name, results in compare().items():
        print(
            f"{name:<21}{results.success:6.1%} caught, in {results.catch_time:.2f} s; "
            f"steady alpha {results.steady_alpha:.4f} rad, u {results.steady_u:.2f} V"
        )
