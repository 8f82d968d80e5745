"""Opening a rig for a job."""
