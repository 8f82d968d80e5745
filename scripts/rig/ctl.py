"""qube ctl"""

import json
from typing import Annotated

import typer
from typer import Argument, Option

import qube_rt
from qube_rt.scripts import options
from qube_rt.scripts.report import labelled

app = typer.Typer(help="Command a live run.", no_args_is_help=True, rich_markup_mode=None)

TAKES_NEGATIVES = {"ignore_unknown_options": True}


@app.command()
def stop(address: options.Address = None, key: options.Key = None) -> None:
    """Brake the arm, turn the motor off and end the run."""
    with qube_rt.Client(address, key=key) as client:
        client.stop()
        print(f"Stopping the run at {client.address}")


@app.command()
def status(address: options.Address = None, key: options.Key = None, as_json: options.Json = False) -> None:
    """Show the controller in charge, its live parameters, and the controllers on offer."""
    with qube_rt.Client(address, key=key) as client:
        about = client.status()
    lines = {"Run": f"{about['controller']} on {about['driver']} ({about['plant']})"}
    if "offered" in about:
        lines |= {"On offer": ", ".join(about["offered"]), "Reference": about["reference"]}
        lines |= {f"  {name}": options.value_text(value) for name, value in about["parameters"].items()}
    print(json.dumps(about) if as_json else labelled(lines))


@app.command(context_settings=TAKES_NEGATIVES)
def reference(
    spec: Annotated[str, Argument(help="RAD, step:RAD,AT, square:RAD,HZ or sine:RAD,HZ, from now.")],
    address: options.Address = None,
    key: options.Key = None,
) -> None:
    """Change the reference."""
    with qube_rt.Client(address, key=key) as client:
        client.set_reference(spec)
    print(f"The reference is {spec}")


@app.command("set")
def set_parameters(
    words: Annotated[
        list[str], Argument(metavar="NAME=VALUE... [ADDRESS]", help="As in kp=3 K=-2,35,-1.5,3.")
    ],
    key: options.Key = None,
) -> None:
    """Change live parameters, all between the same two ticks. `status` lists them."""
    address = words.pop() if len(words) > 1 and "=" not in words[-1] else None
    values = options.parse_settings(words)
    with qube_rt.Client(address, key=key) as client:
        client.set(**values)
    print(f"Set {', '.join(values)}")


@app.command()
def switch(
    controller: Annotated[str, Argument(help="One of those on offer; `status` lists them.")],
    address: options.Address = None,
    key: options.Key = None,
) -> None:
    """Put another controller in charge."""
    with qube_rt.Client(address, key=key) as client:
        client.switch(controller)
    print(f"{controller} is in charge")


@app.command()
def push(
    address: options.Address = None,
    torque: Annotated[float | None, Option(metavar="NM", help="By default a nudge.")] = None,
    duration: Annotated[float, Option(metavar="S", help="How long it lasts.")] = 0.05,
    on: Annotated[str, Option(metavar="JOINT", help="pendulum or arm.")] = "pendulum",
    key: options.Key = None,
) -> None:
    """Push a simulated rig."""
    with qube_rt.Client(address, key=key) as client:
        client.push(torque, duration, on)
    print("Pushed")
