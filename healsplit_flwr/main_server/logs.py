"""The main server's log: one JSON object per line."""

import json
import logging
import os
from datetime import UTC, datetime


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "event": record.getMessage()}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line | getattr(record, "fields", {}))


def log_as_json() -> None:
    # gRPC's core would add lines in a format of its own. Importing Flower sets "error" for all its children.
    if os.environ.get("GRPC_VERBOSITY", "error") == "error":
        os.environ["GRPC_VERBOSITY"] = "NONE"
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
