"""The monitor: a page that shows and steers live runs, and plays logs."""
