"""The layout that docs/development.md describes."""

import ast
import os
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

import qube_rt
from qube_rt.rt_core.registry import PLANTS

ROOT = Path(__file__).parents[1]
FOLDERS = ("api", "controllers", "drivers", "models", "rt_core", "scripts", "sim")
SOURCES = [path for folder in FOLDERS for path in sorted((ROOT / folder).rglob("*.py"))]


def lines_that_ask_for_a_plant_by_name(source):
    """In a comparison, or as the key of a table or a look-up."""

    def is_name(node):
        parts = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
        return any(isinstance(part, ast.Constant) and part.value in list(PLANTS) for part in parts)

    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Compare() if any(map(is_name, [node.left, *node.comparators])):
                yield node.lineno
            case ast.Dict() if any(map(is_name, node.keys)):
                yield node.lineno
            case ast.Subscript(slice=key) | ast.MatchValue(value=key) if is_name(key):
                yield node.lineno


def test_only_plants_and_drivers_know_a_plant_by_name():
    planted = (
        'a = p == "disk"\nb = {("link", 1): 2}\nc = T["furuta"]\nd = p not in ("a", "link")\ne = f("disk")'
    )
    assert sorted(lines_that_ask_for_a_plant_by_name(planted)) == [1, 2, 3, 4]
    found = [
        f"{path.relative_to(ROOT)}:{line}"
        for path in SOURCES
        if not (path.is_relative_to(ROOT / "drivers") or path.is_relative_to(ROOT / "models/plants"))
        for line in lines_that_ask_for_a_plant_by_name(path.read_text(encoding="utf-8"))
    ]
    assert not found


def test_no_imports_go_in_a_circle_even_inside_functions():
    graph = grimp.build_graph("qube_rt", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules) > 200


def test_each_folder_can_be_read_at_a_glance():
    for folder in {path.parent for path in SOURCES}:
        entries = [
            entry
            for entry in folder.iterdir()
            if not entry.name.startswith("__") and entry.suffix in ("", ".py")
        ]
        assert len(entries) <= 16, folder


@pytest.mark.parametrize(
    ("module", "imported"),
    [
        ("controllers/pid.py", "qube_rt.drivers.encoders"),
        ("sim/driver.py", "qube_rt.drivers.encoders"),
        ("models/scoring.py", "qube_rt.drivers.encoders"),
        ("drivers/encoders.py", "qube_rt.models.compiled"),
        ("rt_core/loop.py", "qube_rt.models.compiled"),
        ("controllers/pid.py", "qube_rt.sim.batch"),
        ("controllers/pid.py", "torch"),
    ],
)
def test_a_forbidden_import_is_caught(module, imported):
    code = shutil.ignore_patterns("__pycache__", "*.npz")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, "qube_rt" if folder == "api" else f"qube_rt/{folder}", ignore=code)
    with Path("qube_rt", module).open("a") as file:
        file.write(f"\nimport {imported}\n")
    command = [
        Path(sys.executable).with_name("lint-imports"),
        "--no-cache",
        "--config",
        ROOT / "pyproject.toml",
    ]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": "."})
    assert (done.returncode, f"-> {imported}" in " ".join(done.stdout.split())) == (1, True), done.stdout


CART_POLE = """
from math import cos, pi, sin

GRAVITY = 9.81

class CartPole:
    joints, wraps = ("x", "alpha"), ("alpha",)
    parameters = {"M": 1.0, "m": 0.2, "l": 0.4}
    rest, target = (0, pi), (0, 0)
    input_limit, travel = 20.0, 2.0

    @staticmethod
    def accelerations(q, v, u, p):
        s, c = sin(q[1]), cos(q[1])
        cart = (u + p.m * s * (GRAVITY * c - p.l * v[1] ** 2)) / (p.M + p.m * s * s)
        return cart, (GRAVITY * s + c * cart) / p.l
"""


def test_a_plant_is_one_file_and_one_line(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(PLANTS, "homes", dict(PLANTS.homes))
    for module, gravity in (("earth", "9.81"), ("moon", "1.62")):  # the compiled code must follow the file
        Path(f"{module}.py").write_text(CART_POLE.replace("9.81", gravity))
        PLANTS.register("cartpole", f"{module}:CartPole")
        assert qube_rt.linearize("sim:cartpole").A[3, 1] == pytest.approx(float(gravity) * 1.2 / 0.4)
        run = qube_rt.run("lqr", "sim:cartpole", x0=[0, 0.05, 0, 0], fast=True, log=f"{module}.mcap")
        assert (run.ok, abs(run.x[-1, 1]) < 0.02) == (True, True)
        assert qube_rt.replay(f"{module}.mcap").same


def test_the_gp_papers_plant_is_a_plant_like_any_other():
    disguised = qube_rt.make_rig(
        "sim:link", limits={"voltage": 50, "speed": 50}, simulation={"equations": "umlauft"}
    )
    gains = {"kp": 5.0, "ki": 1.0, "kd": 2.0}
    one, other = (
        qube_rt.run("pid", rig, settings=gains, fast=True, duration=2) for rig in (disguised, "sim:umlauft")
    )
    assert one.x[-1, 0] == other.x[-1, 0] != 0
