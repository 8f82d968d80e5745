"""Hardware-in-the-loop control for the Quanser QUBE-Servo 2. docs/python.md is the manual.

Names are imported on first use, so that `qube --help` and the helper processes start quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from qube_rt.factory.controllers import make_controller as make_controller
    from qube_rt.factory.offers import monitor as monitor
    from qube_rt.models.data.dataset import Dataset as Dataset
    from qube_rt.models.gp.process import GaussianProcess as GaussianProcess
    from qube_rt.models.gp.process import Kernel as Kernel
    from qube_rt.models.koopman.dictionary import Dictionary as Dictionary
    from qube_rt.models.koopman.estimator import Koopman as Koopman
    from qube_rt.models.koopman.estimator import choose_koopman as choose_koopman
    from qube_rt.rigs import make_rig as make_rig
    from qube_rt.rt_core.bus.client import Client as Client
    from qube_rt.rt_core.bus.keys import make_keys as make_keys
    from qube_rt.rt_core.control.contract import ContractError as ContractError
    from qube_rt.rt_core.control.estimator import RateFilter as RateFilter
    from qube_rt.rt_core.errors import DeviceError as DeviceError
    from qube_rt.rt_core.errors import InputError as InputError
    from qube_rt.rt_core.errors import QubeError as QubeError
    from qube_rt.rt_core.log.plots import plot_runs as plot_runs
    from qube_rt.rt_core.log.reader import load as load
    from qube_rt.rt_core.log.run import Interrupted as Interrupted
    from qube_rt.rt_core.log.run import Run as Run
    from qube_rt.rt_core.protocols import Observation as Observation
    from qube_rt.rt_core.protocols import Setup as Setup
    from qube_rt.sim.batch import Batch as Batch
    from qube_rt.verbs.analysis import check_controller as check_controller
    from qube_rt.verbs.analysis import linearize as linearize
    from qube_rt.verbs.data import collect as collect
    from qube_rt.verbs.data import import_data as import_data
    from qube_rt.verbs.data import load_data as load_data
    from qube_rt.verbs.doctor import doctor as doctor
    from qube_rt.verbs.evaluate import evaluate as evaluate
    from qube_rt.verbs.fit import fit_dnn as fit_dnn
    from qube_rt.verbs.fit import fit_gp as fit_gp
    from qube_rt.verbs.fit import fit_koopman as fit_koopman
    from qube_rt.verbs.fit import fit_physics as fit_physics
    from qube_rt.verbs.fit import load_model as load_model
    from qube_rt.verbs.fit import score as score
    from qube_rt.verbs.make_env import make_env as make_env
    from qube_rt.verbs.make_env import make_vector_env as make_vector_env
    from qube_rt.verbs.replay import replay as replay
    from qube_rt.verbs.run import run as run
    from qube_rt.verbs.train import train_ddpg as train_ddpg
    from qube_rt.verbs.train import train_ddpg_seeds as train_ddpg_seeds
    from qube_rt.verbs.train import train_et_irl as train_et_irl
    from qube_rt.verbs.train import train_gp_fl as train_gp_fl
    from qube_rt.verbs.train import train_koopman_mpc as train_koopman_mpc
    from qube_rt.verbs.tune import Study as Study
    from qube_rt.verbs.tune import load_study as load_study
    from qube_rt.verbs.tune import tune as tune

_EXPORTS = {
    "analysis": ("check_controller", "linearize"),
    "building": ("make_controller",),
    "commissioning": ("doctor",),
    "data": ("collect", "import_data", "load_data"),
    "environment": ("make_env", "make_vector_env"),
    "evaluation": ("evaluate",),
    "modelling": ("fit_dnn", "fit_gp", "fit_koopman", "fit_physics", "load_model", "score"),
    "models.dataset": ("Dataset",),
    "training": ("train_ddpg", "train_ddpg_seeds", "train_et_irl", "train_gp_fl", "train_koopman_mpc"),
    "models.koopman.estimator": ("Koopman", "choose_koopman"),
    "models.koopman.dictionary": ("Dictionary",),
    "models.gp.process": ("GaussianProcess", "Kernel"),
    "replaying": ("replay",),
    "steering": ("monitor",),
    "rt_core.keys": ("make_keys",),
    "rt_core.plots": ("plot_runs",),
    "rigs": ("make_rig",),
    "rt_core.client": ("Client",),
    "rt_core.contract": ("ContractError",),
    "rt_core.errors": ("DeviceError", "InputError", "QubeError"),
    "rt_core.estimator": ("RateFilter",),
    "rt_core.log_reader": ("load",),
    "rt_core.protocols": ("Observation", "Setup"),
    "rt_core.result": ("Interrupted", "Run"),
    "running": ("run",),
    "sim.batch": ("Batch",),
    "tuning": ("Study", "load_study", "tune"),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'qube_rt' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"qube_rt.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
