"""What a run stores, and how it is read back. docs/run-folder.md describes each file."""
