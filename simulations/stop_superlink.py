"""Stop the detached SuperLink that a plain `flwr run` started under env.sh."""

import os
from contextlib import suppress

import psutil


def main() -> None:
    # Only processes started under env.sh have this private folder in their environment.
    home, started = os.environ["FLWR_HOME"], []
    for process in psutil.process_iter(["cmdline", "environ"]):
        is_link = any(word.endswith("flower-superlink") for word in process.info["cmdline"] or ())
        if is_link and (process.info["environ"] or {}).get("FLWR_HOME") == home:
            started += [process, *process.children(recursive=True)]
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()


if __name__ == "__main__":
    main()
