import math
from pathlib import Path

import numpy as np
import pytest
from parts import Law

import qube_rt
from qube_rt.rt_core.control.reference import make_reference


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        (0.5, [0.5, 0.5, 0.5]),
        ("-0.5", [-0.5, -0.5, -0.5]),
        ("step:0.5", [0, 0.5, 0.5]),
        ("Step:0.5, 1.5", [0, 0, 0.5]),
        ("square:0.8,0.25", [0.8, 0.8, -0.8]),
        ("sine:1:0.25", [0, 1, 0]),
        (lambda t: np.float32(t / 2), [0, 0.5, 1]),
    ],
)
def test_values(spec, values):
    assert [make_reference(spec)(t) for t in (0, 1, 2)] == pytest.approx(values)


@pytest.mark.parametrize("spec", ["sine:0.5,1", lambda t: 0.5 * math.sin(math.tau * t)])
def test_derivatives_and_preview(spec):
    seen = []
    qube_rt.run(Law(lambda obs: seen.append(obs) or 0.0), fast=True, duration=0.5, reference=spec)
    obs = seen[10]
    assert obs.reference_rate == pytest.approx(math.pi * math.cos(0.1 * math.tau), rel=1e-4)
    assert obs.reference_acceleration == pytest.approx(-(math.tau**2) * obs.reference, rel=1e-4)
    assert obs.preview(3) == pytest.approx([later.reference for later in seen[11:14]])


@pytest.mark.parametrize(
    "text",
    [
        "t,reference\n0,0\n1,0.5\n2,0.25\n",
        "0,0\n1,0.5\n2,0.25",
        "\ufeffTime (s);REFERENCE\r\n0;0\r\n\r\n1;0,5\r\n;\r\n2;0,25\r\n",
        "My lab, group 3\nMade in 2024\n\nt\treference\n0\t0\n1\t0.5\n2\t0.25\n",
        "# t reference\n  0   0\n  1   0.5\n  2   0.25\n",
        'reference,t\n"0","0"\n"0,5","1"\n"0,25","2"\n',
        ",t,reference\n0,0,0\n1,1,0.5\n2,2,0.25\n",
        "note,t,reference,\nfirst,0,0,\n,1,0.5,\nlast,2,0.25,\n",
        "millis,degrees\n0,0\n1000,28.64789\n2000,14.323945\n",
        "Angle°,ms\n0,0\n28.64789,1000\n14.323945,2000\n",
        "t,angleDeg\n0,0\n1,28.64789\n2,14.323945\n",
        "t,reference\nms,deg\n0,0\n1000,28.64789\n2000,14.323945\n",
    ],
)
def test_files_as_people_save_them(text):
    Path("ref.csv").write_text(text, encoding="utf-8", newline="")
    reference = make_reference("ref.csv")
    assert [reference(t) for t in (0, 0.5, 1, 2, 9)] == pytest.approx([0, 0.25, 0.5, 0.25, 0.25])
    assert reference.derivatives(1.5)[0] == pytest.approx(-0.25)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of numbers"),
        ("t,reference\n0,0\n1,oops\n2,1\n", "line 3 holds 'oops'"),
        ("t,reference\n0,0\n1s,0.5rad\n2,1\n", "line 3 holds '1s'"),
        ("1s,0.5rad\n2,1\n3,0\n", "line 1 holds '1s'"),
        ("t,reference\n0,0\n0.5,1\n1s,0.5rad\n", "line 4 holds '1s'"),
        ("t,reference\n0,\n1,0\n2,1\n", "line 2"),
        ("t,reference\n0,oops\n1,0\n2,1\n", "line 2 holds 'oops'"),
        ("t,reference\n0,0\n#DIV/0!,1\n2,1\n", "line 3"),
        ("t,reference\n0,0\n1,0\n2,0,25\n", "line 4: 3 values"),
        ("t (fortnights),reference\n0,0\n1,0\n", "unit"),
        ("t,reference\n0,0\n2,1\n1,0\n", "backwards"),
        ("0,0,1\n1,1,1\n", "two columns"),
        ("t;reference\n0;0,5\n1.000;0,5\n", "mixes commas and points"),
        ("t,reference\n0,0,0,5\n1,0,0,5\n", "two columns"),
        ("t,reference\n0,0\n1,90\n", "arm's limit"),
    ],
)
def test_bad_files_say_why(text, message):
    Path("ref.csv").write_text(text)
    with pytest.raises(qube_rt.InputError, match=message):
        qube_rt.run(fast=True, reference="ref.csv")


def test_a_function_that_fails_later_stops_the_run():
    run = qube_rt.run(fast=True, reference=lambda t: math.sqrt(1 - t))
    assert (run.summary.cause, run.summary.duration) == ("controller_error", 1.01)
    assert "reference" in run.summary.detail
