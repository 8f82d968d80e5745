"""Every stored format: its fixture opens, and a bad file gets a message that names it."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

import qube_rt
from qube_rt.rt_core.io.store import load_stored
from qube_rt.rt_core.registry import CONTROLLERS

FIXTURES = sorted((Path(__file__).parent / "fixtures").glob("*.*"))
ARCHIVES = [path for path in FIXTURES if path.suffix == ".npz"]


def as_controller(path, plant):
    return qube_rt.run(path, f"sim:{plant}", duration=0.05, fast=True)


def as_rig(path, plant):
    return qube_rt.run("pid", f"sim:{path}" if path.suffix == ".toml" else path, duration=0.05, fast=True)


USES = {
    "log": lambda path, plant: qube_rt.load(path),
    "data": lambda path, plant: qube_rt.load_data(path),
    "rig": as_rig,
    "controller": as_controller,
}


def own_use(fixture):
    """What it is for, and its plant."""
    if fixture not in ARCHIVES:
        return {".mcap": "log", ".toml": "rig", ".json": "controller"}[fixture.suffix], "furuta"
    about = load_stored(fixture).about
    return "data" if about.kind == "data set" else "rig" if about.kind in (
        "dnn",
        "gp",
        "koopman",
    ) else "controller", about.plant


def refusal(fixture, content):
    """The message for `content` in the fixture's place, or None if it opens."""
    (use, plant), path = own_use(fixture), Path(f"bad{fixture.suffix}")
    path.write_bytes(content)
    try:
        USES[use](path, plant)
    except qube_rt.InputError as error:
        message = str(error)
    else:
        return None
    assert path.name in message
    assert len(message.splitlines()) == 1
    return message


def rewritten(fixture, change):
    with np.load(fixture) as file:
        arrays = dict(file)
    metadata = json.loads(str(arrays.pop("qube_rt")))
    change(metadata, arrays)
    np.savez("changed.npz", qube_rt=np.array(json.dumps(metadata)), **arrays)
    return Path("changed.npz").read_bytes()


def named(paths):
    return pytest.mark.parametrize("fixture", paths, ids=lambda path: path.name)


def test_each_trained_controller_has_a_fixture():
    trained = {name for name, kind in CONTROLLERS.items() if hasattr(kind, "trained_type")}
    assert trained
    assert trained <= {load_stored(path).about.kind for path in ARCHIVES}


@named(FIXTURES)
def test_it_opens_for_its_own_use_and_is_refused_for_the_others(fixture):
    own, plant = own_use(fixture)
    USES[own](fixture, plant)
    for use in USES.keys() - {own} - ({"data"} if own == "log" else set()):
        with pytest.raises(qube_rt.InputError, match=fixture.name):
            USES[use](fixture, plant)


@named(FIXTURES)
def test_a_newer_format_asks_for_an_upgrade(fixture):
    content = re.sub(rb'(format"? ?[:=] ?)\d', rb"\g<1>9", fixture.read_bytes())
    if fixture in ARCHIVES:
        content = rewritten(fixture, lambda metadata, arrays: metadata.update(format=2))
    assert "Upgrade" in refusal(fixture, content)


@named(FIXTURES)
def test_cut_or_damaged_anywhere(fixture):
    """A log is recovered up to its cut, a rig file may be cut at a line, and an archive has unchecked padding."""
    whole, generator = fixture.read_bytes(), random.Random(0)
    cut = [refusal(fixture, whole[: generator.randrange(len(whole))]) for _ in range(25)]
    assert all(cut) if fixture in ARCHIVES else any(cut)
    assert refusal(fixture, b"")
    damaged = []
    for _ in range(60):
        content = bytearray(whole)
        content[generator.randrange(len(whole))] ^= 1 << generator.randrange(8)
        damaged.append(refusal(fixture, content))
    assert sum(map(bool, damaged)) > 30


@named(ARCHIVES)
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_whole_archive_with_a_part_missing_or_misshapen(fixture):
    stored = load_stored(fixture)
    for name in stored.arrays:
        assert refusal(fixture, rewritten(fixture, lambda metadata, arrays, name=name: arrays.pop(name))), (
            name
        )
        for misshape in (
            np.ravel,
            np.transpose,
            lambda array: np.atleast_1d(array)[1:],
            lambda array: array[None],
            np.sum,
        ):
            refusal(
                fixture,
                rewritten(fixture, lambda _, arrays, n=name, f=misshape: arrays.update({n: f(arrays[n])})),
            )
    for name in stored.about.details:
        for value in (None, "text", [], -1):
            refusal(
                fixture,
                rewritten(fixture, lambda metadata, _, n=name, v=value: metadata["details"].update({n: v})),
            )
