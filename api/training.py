"""Training controllers from data."""

from qube_rt.controllers.koopman_mpc import trained
from qube_rt.data import DataSpec, load_data


def train_koopman_mpc(data: DataSpec, form: str | None = None) -> trained.TrainedMpc:
    """The result can be saved, or given to `run` as the controller."""
    return trained.train(load_data(data), form)
