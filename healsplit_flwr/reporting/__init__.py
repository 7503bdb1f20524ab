"""What a run leaves on disk. docs/run-folder.md describes each file."""
