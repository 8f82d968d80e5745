"""qube train"""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import qube_rt
from qube_rt.scripts import options

app = Typer(help="Train a controller from data.", no_args_is_help=True, rich_markup_mode=None)


@app.command("koopman-mpc")
def koopman_mpc(
    data: options.Data,
    out: Annotated[Path, Option(metavar="FILE", help="The controller.")] = Path("koopman-mpc.npz"),
    form: Annotated[
        str | None,
        Option(metavar="NAME", help="bilinear (the pendulum's default) or linear, which only balances."),
    ] = None,
    yes: options.Yes = False,
) -> None:
    """Fit the Koopman model that the MPC plans with."""
    from qube_rt.rt_core.files import check_writable

    check_writable(out, yes)
    trained = qube_rt.train_koopman_mpc(data, form)
    trained.save(out, overwrite=yes)
    koopman = trained.koopman
    print(f"Wrote {out}: a {koopman.form} model of {koopman.size} functions. Try it with: qube run {out}")
