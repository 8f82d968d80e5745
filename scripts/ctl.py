"""qube ctl"""

import typer

import qube_rt
from qube_rt.scripts import options

app = typer.Typer(help="Command a live run.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def stop(address: options.Address = None) -> None:
    """Brake the arm, turn the motor off and end the run."""
    with qube_rt.Client(address) as client:
        client.stop()
        print(f"Stopping the run at {client.address}")
