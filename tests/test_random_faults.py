"""Any controller on any driver, with one or two faults at random times. QUBE_FAULT_RUNS sets how many runs."""

import math
import os
import random
import signal

import pytest
from fake_bridge import PORT
from parts import FailsAt

import qube_rt
import qube_rt.sessions.opening
from qube_rt.rt_core.registry import CONTROLLERS
from qube_rt.sim.driver import SimulatedDriver

RUNS = int(os.environ.get("QUBE_FAULT_RUNS", "60"))
DURATION = 1.5
RIGS = {
    **{f"sim:{plant}": plant for plant in ("furuta", "disk", "link")},
    **dict.fromkeys(("qube2", "qube3", "qlabs", f"serial:{PORT}"), "furuta"),
    **dict.fromkeys(("qube2-disk", f"serial-disk:{PORT}"), "disk"),
}
# Each with its setting on the stand-ins.
DEVICE_FAULTS = {
    "amplifier": "fault_at",
    "stall": "stall_at",
    "frozen_encoder": "freeze_at",
    "lost_device": "unplug_at",
}
CONTROLLER_FAULTS = {
    "nan": lambda: math.nan,
    "text": lambda: "8",
    "exception": lambda: 1 / 0,
    "runaway": lambda: 1e9,
    "interrupt": lambda: signal.raise_signal(signal.SIGINT),
    "terminate": lambda: signal.raise_signal(signal.SIGTERM),
}
# The causes that name each fault, or that it may lead to first.
CAUSES = {
    "amplifier": {"amplifier_fault"},
    "stall": {"stall"},
    "frozen_encoder": {"frozen_encoder"},
    "lost_device": {"device_lost"},
    **dict.fromkeys(("nan", "text", "exception"), frozenset({"controller_error"})),
    "runaway": {"arm_limit", "speed_limit"},
    **dict.fromkeys(("interrupt", "terminate"), frozenset({"interrupted"})),
    "hang": {"late"},
    "noise": {"late", "device_lost", "finished"},  # checksums may ride it out
}


class Armed(FailsAt):
    """Starts the device's faults on the first tick under power, and can hang once."""

    def __init__(self, inner, at, failure, each_tick):
        super().__init__(inner, at, failure)
        self._each_tick = each_tick

    def step(self, obs):
        self._each_tick(obs.t)
        return super().step(obs)


@pytest.mark.parametrize("seed", range(RUNS))
def test_it_ends_at_zero_volts_with_a_cause_and_a_log(seed, plug_in, plug_in_bridge, monkeypatch):
    generator = random.Random(seed)
    name, plant = list(RIGS.items())[seed % len(RIGS)]
    law = generator.choice(
        [each for each in CONTROLLERS if plant == "furuta" or each not in ("swingup", "ddpg")]
    )
    simulated, serial = name.startswith("sim"), name.startswith("serial")
    kinds = [
        *DEVICE_FAULTS,
        *CONTROLLER_FAULTS,
        *["hang"] * (not simulated and name != "qlabs"),
        *["noise"] * serial,
    ]
    faults = {
        kind: generator.uniform(0.02, 1.2) for kind in generator.sample(kinds, generator.choice([1, 2]))
    }
    at, failure = min(
        ((at, kind) for kind, at in faults.items() if kind in CONTROLLER_FAULTS), default=(math.inf, "nan")
    )
    faults = {kind: at for kind, at in faults.items() if kind == failure or kind not in CONTROLLER_FAULTS}
    rig, bridge, device, waiting = name, None, None, dict(faults)
    if simulated:
        drivers = []
        monkeypatch.setattr(
            qube_rt.sessions.opening,
            "SimulatedDriver",
            lambda *given: drivers.append(SimulatedDriver(*given)) or drivers[0],
        )
        own = [{"kind": kind, "at": at} for kind, at in faults.items() if kind in DEVICE_FAULTS]
        rig = qube_rt.make_rig(name, vary=seed, simulation={"faults": own})
    elif serial:
        bridge = plug_in_bridge(seed=seed, disk=int(plant == "disk"))
        device = bridge.qube
    else:
        device = plug_in(disk=int(plant == "disk"), servo3=int(name == "qube3"), has_watchdog=1)

    def each_tick(t):
        for kind, at in list(waiting.items()) if device and t > 0 else ():
            if kind in DEVICE_FAULTS or kind == "noise":
                holder = bridge if bridge and kind in ("lost_device", "noise") else device
                setattr(holder, DEVICE_FAULTS.get(kind, "corrupt_at"), holder.t + waiting.pop(kind) - t)
            elif kind == "hang" and t >= at:
                (bridge or device).pass_time(0.2 + waiting.pop(kind))

    controller = Armed(qube_rt.make_controller(law), at, CONTROLLER_FAULTS[failure], each_tick)
    try:
        run = qube_rt.run(
            controller,
            rig,
            duration=DURATION,
            fast=simulated,
            reference="sine:0.5,1",
            log="run.mcap",
            bus=False,
        )
    except qube_rt.Interrupted as interruption:
        run = interruption.run

    if simulated:
        assert drivers[0].u == 0
    elif bridge:
        assert bridge.volts_after() == 0
    else:
        if "lost_device" in faults:  # only the card's own watchdog can act
            device.pass_time(0.06)
        assert device.is_off or (name == "qlabs" and "lost_device" in faults)
    causes = set().union(*(CAUSES[kind] for kind in faults))
    idle = law == "lqr" and plant == "furuta"  # it waits for a hand, so nothing moves
    if plant == "link" or (idle and "frozen_encoder" in faults):  # the link has no fault detector
        causes |= {"finished", "speed_limit"} if faults.keys() <= {"frozen_encoder", "runaway"} else set()
    assert run.summary.cause in causes, (faults, run.summary.detail)
    # A rig that can be braked is kept off its stops.
    if plant == "furuta" and faults.keys() <= CONTROLLER_FAULTS.keys():
        assert not (drivers[0].touched_hard_stop if simulated else device.stop_speed)
    logged = qube_rt.load("run.mcap")
    assert (logged.summary, len(logged.all_ticks["t"])) == (run.summary, len(run.all_ticks["t"]))
