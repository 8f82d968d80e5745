"""The built-in controllers, and finding a controller from its name or file."""

import os
import pkgutil
from pathlib import Path
from typing import Any, TypeAlias

from qube_rt.rt_core.errors import InputError, unknown
from qube_rt.rt_core.io.files import as_path
from qube_rt.rt_core.io.store import load_stored
from qube_rt.rt_core.io.user_code import is_code_spec, load_object

ControllerSpec: TypeAlias = Any  # a name, a file, a class, an instance, or the result of training or tuning

BUILT_IN = {
    "swingup": "qube_rt.controllers.swingup.controller:SwingUp",
    "lqr": "qube_rt.controllers.lqr:Lqr",
    "pid": "qube_rt.controllers.pid:Pid",
    "koopman-mpc": "qube_rt.controllers.koopman_mpc.controller:KoopmanMpc",
    "ddpg": "qube_rt.controllers.ddpg.policy:Ddpg",
    "gp-fl": "qube_rt.controllers.gp_fl.controller:GpFl",
    "et-irl": "qube_rt.controllers.et_irl.controller:EtIrl",
}
# What `qube train` makes for a controller. It is that controller's argument `trained`.
TRAINED = {
    "koopman-mpc": "qube_rt.controllers.koopman_mpc.trained:TrainedMpc",
    "ddpg": "qube_rt.controllers.ddpg.policy:TrainedPolicy",
    "gp-fl": "qube_rt.controllers.gp_fl.controller:TrainedGp",
    "et-irl": "qube_rt.controllers.et_irl.trained:TrainedIrl",
}
NOT_SETTINGS = ("live", "balances_only", "raised_by")


def default_controller(plant: str) -> str:
    return "swingup" if plant == "furuta" else "pid"


def is_name(text: str) -> bool:
    return is_code_spec(text) or text.lower() in BUILT_IN


def find_controller(spec: ControllerSpec) -> tuple[Any, dict[str, Any]]:
    """A class or an instance, and the arguments that come with it."""
    if not isinstance(spec, str | os.PathLike):
        kind = next((kind for kind, home in TRAINED.items() if home == home_of(spec)), None)
        return (pkgutil.resolve_name(BUILT_IN[kind]), {"trained": spec}) if kind else (spec, {})
    name = os.fspath(spec)
    if is_code_spec(name):
        return load_object(name), {}
    if name.lower() in BUILT_IN:
        return pkgutil.resolve_name(BUILT_IN[name.lower()]), {}
    if not (path := as_path(name)).exists() and not path.suffix:
        raise unknown(
            "controller", name, [*BUILT_IN, "FILE.py:Class", "a file from `qube train` or `qube tune`"]
        )
    return find_controller(load_trained(path))


def load_trained(path: Path) -> Any:
    stored = load_stored(path)
    if stored.about.kind not in TRAINED:
        raise InputError(
            f"{path} holds a {stored.about.kind}, not a controller. `qube train` makes controllers"
        )
    return pkgutil.resolve_name(TRAINED[stored.about.kind]).from_stored(stored, path)


def home_of(thing: object) -> str:
    return home_of_class(type(thing))


def home_of_class(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"
