"""qube fit"""

import json
from pathlib import Path
from typing import Annotated

from typer import Context, Option, Typer

import qube_rt
from qube_rt.rt_core.io.destinations import protecting_inputs
from qube_rt.scripts import options
from qube_rt.scripts.report import check_figure, check_result, progress_bar, table, write_figure

app = Typer(help="Fit a model to data.", no_args_is_help=True, rich_markup_mode=None)

Start = Annotated[
    str | None, Option("--rig", metavar="NAME|FILE", help="Starting and held parameters, and the limits.")
]


@app.command()
def physics(
    data: options.Data,
    out: Annotated[Path, Option(metavar="FILE", help="The rig file.")] = Path("rig.toml"),
    rig: Start = None,
    hold: Annotated[list[str] | None, Option(metavar="NAME", help="Keep this parameter. Repeatable.")] = None,
    as_json: options.Json = False,
    yes: options.Yes = False,
) -> None:
    """Fit the equations' parameters, and write a rig file."""
    from qube_rt.models.scoring import error_text
    from qube_rt.rt_core.registry import PLANTS

    with protecting_inputs({"--out": out}, data):
        check_result(out, yes)
        fit = qube_rt.fit_physics(data, rig, hold=options.split_commas(hold))
    fit.save(out, overwrite=yes)
    if as_json:
        print(json.dumps({name: getattr(fit, name) for name in ("values", "errors", "held", "residual")}))
        return
    remarks = {name: f"+/- {error:.2g}" for name, error in fit.errors.items()}
    remarks |= {name: f"held: {reason}" for name, reason in fit.held.items()}
    print(table([(name, f"{value:.4g}", remarks[name]) for name, value in fit.values.items()]))
    plant = PLANTS[fit.rig.plant]
    misses = (
        f"{joint} {error_text(plant, joint, error)} {plant.units.get(joint, '')}".strip()
        for joint, error in fit.residual.items()
    )
    print(f"RMS error over windows of up to {plant.slowness:.2g} s: {', '.join(misses)}\nWrote {out}")


@app.command()
def dnn(
    context: Context,
    data: options.Data,
    out: Annotated[Path, Option(metavar="FILE", help="The model.")] = Path("dnn.npz"),
    hidden: Annotated[str, Option(metavar="WIDTHS", help="The hidden layers.")] = "200,200",
    ensemble: Annotated[int, Option(metavar="N", help="Train this many networks, and use their mean.")] = 1,
    residual: Annotated[
        bool, Option("--residual", help="Learn only what the fitted equations miss.")
    ] = False,
    rig: Start = None,
    effort: Annotated[float, Option(metavar="TIMES", help="Scales the length of the training.")] = 1.0,
    seed: options.Seed = 0,
    yes: options.Yes = False,
) -> None:
    """Train a neural network that predicts the rig. Needs torch."""
    from qube_rt.models.scoring import error_text
    from qube_rt.rt_core.registry import PLANTS

    widths = options.parse_value(hidden)
    arguments = options.passed_on(context, but=("out", "yes"))
    arguments["hidden"] = widths if isinstance(widths, list) else [widths]
    with protecting_inputs({"--out": out}, data), progress_bar("Training") as progress:
        check_result(out, yes)
        model = qube_rt.fit_dnn(**arguments, progress=progress)
    model.save(out, overwrite=yes)
    if errors := model.training.held_out:
        plant = PLANTS[model.plant]
        misses = ", ".join(
            f"{joint} {error_text(plant, joint, miss)} {plant.units.get(joint, '')}".strip()
            for joint, miss in errors.items()
        )
        print(f"RMS error up to {model.training.horizon} ticks ahead, on held-out data: {misses}")
    print(f"Wrote {out}")


@app.command()
def koopman(
    context: Context,
    data: options.Data,
    out: Annotated[Path, Option(metavar="FILE", help="The model.")] = Path("koopman.npz"),
    form: Annotated[str, Option(metavar="NAME", help="linear, bilinear or nonlinear.")] = "bilinear",
    degree: Annotated[
        int | None, Option(metavar="N", help="Of the monomials. 1 with no harmonics is DMD.")
    ] = None,
    harmonics: Annotated[
        int | None, Option(metavar="N", help="Sines and cosines of the angles' multiples.")
    ] = None,
    centres: Annotated[int | None, Option(metavar="N", help="Radial functions.")] = None,
    delays: Annotated[int | None, Option(metavar="N", help="Past states in the dictionary.")] = None,
    ridge: Annotated[
        float | None,
        Option(metavar="SIZE", help="The squared penalty. By default, the best on held-out data."),
    ] = None,
    l1: Annotated[
        float | None, Option(metavar="SIZE", help="The absolute penalty, for a sparse model.")
    ] = None,
    project: Annotated[bool, Option("--project", help="Apply the projection P; linear form only.")] = False,
    auto: Annotated[
        bool, Option("--auto", help="Choose the dictionary and ridge by held-out error.")
    ] = False,
    rig: Start = None,
    seed: options.Seed = 0,
    yes: options.Yes = False,
) -> None:
    """Fit a Koopman model."""
    given = options.passed_on(context, but=("out", "yes"))
    with protecting_inputs({"--out": out}, data):
        check_result(out, yes)
        model = qube_rt.fit_koopman(**{name: value for name, value in given.items() if value is not None})
    model.save(out, overwrite=yes)
    fitted = model.koopman
    if fitted.ranking:
        rows = [
            (str(each.dictionary.degree), str(each.dictionary.harmonics), f"{each.ridge:g}", f"{error:.3g}")
            for each, error in fitted.ranking
        ]
        print(table([("degree", "harmonics", "ridge", "held-out error"), *rows]))
    print(
        f"Wrote {out}: a {fitted.form} model of {fitted.size} functions, {(fitted.weights != 0).mean():.0%} in use"
    )


@app.command()
def gp(
    data: options.Data,
    out: Annotated[Path, Option(metavar="FILE", help="The model.")] = Path("gp.npz"),
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="The plot. By default a PNG beside the model.")
    ] = None,
    points: options.Points = 400,
    seed: options.Seed = 0,
    rig: Start = None,
    yes: options.Yes = False,
) -> None:
    """Learn the first joint's acceleration, f + g u, and plot f and g with their bands."""
    plot = plot or out.with_name(f"{out.stem}{'-plot' if out.suffix.lower() == '.png' else ''}.png")
    with protecting_inputs({"--out": out, "--plot": plot}, data):
        check_result(out, yes)
        check_figure(plot, yes)
        model = qube_rt.fit_gp(data, points=points, seed=seed, rig=rig)
    model.save(out, overwrite=yes)
    write_figure(model.plot, plot, yes)
    arm = model.arm
    print(f"Wrote {out} and {plot}: {arm.gp.count} points, sigma {arm.sigma_text} on 95% of the data")
