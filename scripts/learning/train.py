"""qube train"""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option, Typer

import qube_rt
from qube_rt.rt_core.errors import InputError, whole_number
from qube_rt.rt_core.io.destinations import check_apart, protecting_inputs
from qube_rt.rt_core.io.shell import shell_words
from qube_rt.rt_core.registry import PLANTS
from qube_rt.scripts import options
from qube_rt.scripts.report import check_figure, check_result, progress_bar, write_figure
from qube_rt.scripts.rig.run import status_line

if TYPE_CHECKING:
    from qube_rt.controllers.ddpg.policy import TrainedPolicy

DEFAULT_RIG = "sim:furuta"

app = Typer(help="Train a controller, from data or on a rig.", no_args_is_help=True, rich_markup_mode=None)


@app.command("koopman-mpc")
def koopman_mpc(
    data: options.Data,
    out: Annotated[Path, Option(metavar="FILE", help="The controller.")] = Path("koopman-mpc.npz"),
    form: Annotated[
        str | None,
        Option(metavar="NAME", help="bilinear (the pendulum's default) or linear, which only balances."),
    ] = None,
    rig: Annotated[
        str | None, Option(metavar="NAME|FILE", help="Your own plant, which the data must be of.")
    ] = None,
    yes: options.Yes = False,
) -> None:
    """Fit the Koopman model that the MPC plans with."""
    with protecting_inputs({"--out": out}, data):
        check_result(out, yes)
        trained = qube_rt.train_koopman_mpc(data, form, rig=rig)
    trained.save(out, overwrite=yes)
    koopman = trained.koopman
    print(
        f"Wrote {out}: a {koopman.form} model of {koopman.size} functions. {_try_it(out, _simulated(trained.plant))}"
    )


@app.command()
def ddpg(
    data: Annotated[
        list[Path] | None, Argument(metavar="[DATA]...", help="Logs or data sets, to fit a network to.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME|FILE", help="Train in this fitted model, or in a rig's equations.")
    ] = None,
    out: Annotated[Path, Option(metavar="FILE", help="The policy.")] = Path("ddpg.npz"),
    rig: Annotated[
        str | None, Option(metavar="NAME|FILE", help="The rig whose limits apply, or your own plant.")
    ] = None,
    period: Annotated[
        float | None, Option(metavar="S", help="With a rig's equations. By default the plant's.")
    ] = None,
    settings: options.Settings = None,
    seed: options.Seed = 0,
    seeds: Annotated[
        int, Option(metavar="N", help="Train this many, from --seed up, and keep the best as --out.")
    ] = 1,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Plot the learning curve.")] = None,
    yes: options.Yes = False,
) -> None:
    """Train a swing-up policy inside a model of the rig. Needs torch. After Ctrl-C, the same command goes on."""
    from qube_rt.controllers.ddpg.settings import DdpgSettings
    from qube_rt.verbs.train import MAX_TRAININGS

    def file_of(seed: int) -> Path:
        return out.with_stem(f"{out.stem}-seed{seed}")

    arguments: dict[str, Any] = {"seed": seed} | options.parse_settings(settings)
    first = DdpgSettings.of(arguments).seed
    parallel = whole_number("--seeds", seeds, 1, MAX_TRAININGS) > 1 or scheduler
    per_seed = {f"seed {n}'s policy": file_of(n) for n in range(first, first + seeds) if parallel}
    results = {"--out": out} | per_seed
    checkpoint = out.parent / f"{out.name}.unfinished"
    outputs = results | {"--plot": plot}
    check_apart(outputs, [*(data or ()), checkpoint])
    for path in results.values():
        check_result(path, yes)
    check_figure(plot, yes)
    with protecting_inputs(outputs), ExitStack() as bar:
        fitting = bar.enter_context(progress_bar("Fitting the network")) if data else lambda share: None

        def show(label: str, test: dict[str, float]) -> None:
            bar.close()
            figures = "reward {reward:.3f}, caught {success:4.0%}, steady u {steady_u:.2f}".format(**test)
            print(f"{label}: {figures}  {'#' * round(30 * test['reward'])}", flush=True)

        def keep(policy: "TrainedPolicy") -> None:
            policy.save(path := file_of(policy.origin["settings"]["seed"]), overwrite=yes)
            show(str(path), policy.kept)

        arguments |= {"model": model, "rig": rig, "period": period, "fitting": fitting}
        if parallel:
            policy = qube_rt.train_ddpg_seeds(
                seeds, data or None, workers=workers, scheduler=scheduler, finished=keep, **arguments
            )[0]
        else:
            policy = qube_rt.train_ddpg(
                data or None,
                checkpoint=checkpoint,
                report=lambda test: show(f"Round {test['round']:2} of {test['rounds']}", test),
                **arguments,
            )
    policy.save(out, overwrite=yes)
    write_figure(policy.plot, plot, yes)
    kept = f"seed {policy.origin['settings']['seed']}, round {policy.origin['round']}"
    print(
        f"Wrote {out}: {kept}, which caught {policy.kept['success']:.0%} inside the model. "
        f"{_try_it(out, _simulated(policy.plant))}"
    )


@app.command("et-irl")
def et_irl(
    context: Context,
    rig: options.Rig = DEFAULT_RIG,
    out: Annotated[Path, Option(metavar="FILE", help="The controller.")] = Path("et-irl.npz"),
    start: Annotated[
        Path | None, Option("--from", metavar="FILE", help="Go on from this trained file.")
    ] = None,
    duration: Annotated[
        float | None,
        Option(
            metavar="S", help="By default 600 of the plant's time scales: 60 on a Qube, but 300 on the link."
        ),
    ] = None,
    period: options.Period = None,
    fast: Annotated[
        bool | None, Option("--fast/--real-time", help="By default a simulated rig runs in virtual time.")
    ] = None,
    settings: options.Settings = None,
    seed: options.Seed = 0,
    log: Annotated[
        Path | None, Option(metavar="FILE", help="In real time, by default a new file under ./runs.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Plot events, residual and weights.")] = None,
    yes: options.Yes = False,
) -> None:
    """Learn a critic on the rig itself, under a probing input. This moves the motor."""
    checkpoint = out.parent / f"{out.name}.unfinished"
    outputs = {"--out": out, "--log": log, "--plot": plot}
    check_apart(outputs, [start, checkpoint])
    check_result(out, yes)
    check_figure(plot, yes)
    if checkpoint.exists() and not (start and start.resolve() == checkpoint.resolve()):
        raise InputError(
            f"{checkpoint} is from an unfinished training. Go on with --from {shell_words(checkpoint)}, or delete it"
        )
    arguments = options.passed_on(context, but=("out", "plot", "yes"))
    arguments["settings"] = options.parse_settings(settings)
    with protecting_inputs(outputs):
        trained = qube_rt.train_et_irl(**arguments, checkpoint=checkpoint, overwrite=yes, watcher=status_line)
    trained.save(out, overwrite=yes)
    checkpoint.unlink(missing_ok=True)
    write_figure(trained.plot, plot, yes)
    assert trained.run
    ticks = trained.run.all_ticks
    before = [ticks[f"k{index + 1}"][0] for index in range(len(trained.gain))]
    print(f"{ticks['updates'][-1]:.0f} updates applied and {ticks['refusals'][-1]:.0f} refused.")
    for when, gain in (("before", before), ("after ", trained.gain.tolist())):
        print(f"K {when} {', '.join(f'{round(entry, 6) + 0:.3g}' for entry in gain)}")
    print(f"Wrote {out}. {_try_it(out, rig)}")


@app.command("gp-fl")
def gp_fl(
    data: options.Data,
    out: Annotated[Path, Option(metavar="FILE", help="The controller.")] = Path("gp-fl.npz"),
    points: options.Points = 400,
    seed: options.Seed = 0,
    rig: Annotated[
        str | None, Option(metavar="NAME|FILE", help="Your own plant, to check the data's signs.")
    ] = None,
    yes: options.Yes = False,
) -> None:
    """Fit the Gaussian process that feedback linearisation cancels."""
    from qube_rt.controllers.gp_fl.controller import BETA, default_rate

    with protecting_inputs({"--out": out}, data):
        check_result(out, yes)
        trained = qube_rt.train_gp_fl(data, points=points, seed=seed, rig=rig)
    trained.save(out, overwrite=yes)
    arm = trained.arm
    print(f"{arm.gp.count} points; sigma is under {arm.sigma_text} on 95% of the data.")
    if not (plant := PLANTS[arm.plant]).has_pendulum:
        rate = default_rate(arm)
        bound = f"{BETA * arm.sigma / rate**2:.2g} {plant.joint_units[0]}".strip()
        print(f"There the error's ultimate bound is {bound}, for beta = {BETA:g}.")
    print(f"Wrote {out}. {_try_it(out, _simulated(arm.plant))}")


def _simulated(plant: str) -> str:
    file, own, kind = plant.rpartition(".")
    return f"{file}.py:{kind}" if own else f"sim:{plant}"


def _try_it(out: Path, rig: str = DEFAULT_RIG) -> str:
    return f"Try it with: {shell_words('qube', 'run', out, *([] if rig == DEFAULT_RIG else ['--rig', rig]))}"
