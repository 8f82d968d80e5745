"""The `qube` command: its table of commands, and how errors become exit statuses."""

import io
import logging
import signal
import sys
from contextlib import suppress

import typer

from qube_rt.rt_core.errors import InputError, QubeError
from qube_rt.rt_core.io.files import state_files
from qube_rt.scripts.learning import evaluate, fit, import_data, score, train
from qube_rt.scripts.logs import export, plot, replay
from qube_rt.scripts.monitor.command import monitor
from qube_rt.scripts.rig import collect, ctl, doctor, keys, run, tune, watch

FAILED, BAD_INPUT = 1, 2

app = typer.Typer(
    help="Control a Quanser QUBE-Servo, or a simulated one.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(doctor.doctor)
app.command()(run.run)
app.command()(monitor)
app.command()(watch.watch)
app.command()(plot.plot)
app.command()(export.export)
app.command()(replay.replay)
app.command()(collect.collect)
app.command("import")(import_data.import_data)
app.command(cls=score.ScoreCommand)(score.score)
app.command("eval")(evaluate.evaluate)
app.command()(tune.tune)
app.command()(keys.keys)
app.add_typer(fit.app, name="fit")
app.add_typer(train.app, name="train")
app.add_typer(ctl.app, name="ctl")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # on Windows, redirected output may have no α
    logging.basicConfig(format="%(message)s")
    logging.getLogger("qube_rt").setLevel(logging.INFO)
    # Treat these like Ctrl-C, so that a long job saves what it has.
    for number in (
        getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
    ):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    if sys.platform == "win32":
        from qube_rt.rt_core.process.windows import outlast_closing_console

        outlast_closing_console()
    try:
        if state_files("powered"):  # a motor may have been left on. Import only then, to keep commands quick
            from qube_rt.drivers.kind import turn_off_motors_left_on

            turn_off_motors_left_on()
        app(prog_name="qube")
    except (QubeError, OSError) as error:
        with suppress(OSError):  # the terminal may be gone
            print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError | PermissionError) else FAILED)


if __name__ == "__main__":
    main()
