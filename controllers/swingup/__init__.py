"""Raising the pendulum, and handing it over to a controller that balances."""
