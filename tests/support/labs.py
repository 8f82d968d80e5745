"""Stand-in Qubes as labs have them: all different, some modified, and none with a clean current sensor."""

import math

from fake_qube import PHYSICS

MODIFICATIONS = ("tip mass", "resistance", "dead band", "stiff cable")


def varied(generator, modified=False):
    """Settings for a `FakeQube`. The ranges cover the real rigs that have been fitted from public recordings."""
    uniform = generator.uniform
    spreads = {"Rm": 0.2, "Jr": 0.2, "Jp": 0.05, "coulomb": 0.4, "br": 0.4}
    settings = {name: PHYSICS[name] * uniform(1 - spread, 1 + spread) for name, spread in spreads.items()}
    settings |= {
        "ks": PHYSICS["ks"] * 0.2 * 10 ** uniform(0, 1),
        "dead_band": uniform(0.04, 0.2),
        "write_delay": uniform(0.0005, 0.004),
        "tilt": math.radians(uniform(-1, 1)),
        "bounce": uniform(0, 0.3),
        "disk_inertia": 2.09e-5 * uniform(0.8, 1.2),
        "current_offset": uniform(-0.05, 0.05),
        "current_noise": uniform(0.003, 0.02),
        "current_scale": uniform(0.85, 1.15),
        "arm_offset": generator.randrange(-5000, 5000),
        "swing_offset": generator.randrange(-5000, 5000),
    }
    modification = generator.choice(MODIFICATIONS) if modified else None
    if modification == "tip mass":
        mass, tip = uniform(0.002, 0.01), 2 * PHYSICS["l"]
        settings["mp"] = PHYSICS["mp"] + mass
        settings["l"] = (PHYSICS["mp"] * PHYSICS["l"] + mass * tip) / settings["mp"]
        settings["Jp"] += mass * tip**2
        settings["Jr"] += mass * PHYSICS["r"] ** 2
    elif modification:
        name, value = {
            "resistance": ("Rm", uniform(6, 14)),
            "dead band": ("dead_band", 0.65),
            "stiff cable": ("ks", 4 * PHYSICS["ks"]),
        }[modification]
        settings[name] = value
    # It has come to rest, and on a tilted table that is not straight down.
    return settings | {"swing": math.atan(settings["tilt"] * math.sin(1))}
