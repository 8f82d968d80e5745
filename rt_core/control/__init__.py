"""What surrounds a controller: its contract, its state estimate and its reference."""
