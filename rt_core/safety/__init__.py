"""What keeps a rig safe, whatever its controller does. Start at machine.py."""
