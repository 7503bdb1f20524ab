"""What people read of a run: the terminal's summary, and the HTML report."""
