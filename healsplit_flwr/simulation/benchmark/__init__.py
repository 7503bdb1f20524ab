"""What `healsplit bench` measures. docs/performance.md has the method."""
