"""What the command and the Python API share: starting a run, showing it, and reading its result."""
