"""What a real rig goes through before a controller gets power: a pulse, and homing."""
