"""A whole run in the test's process: the real apps and a real main server, with a grid in place of Ray."""

import uuid

from flwr.app import Context, Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.supercore.task_identity import TaskIdentity

from client_app.app import app
from healsplit_flwr.config import load_settings
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.simulation.runs import simulate
from healsplit_flwr.transport.messages import read_order


class LocalGrid:
    """`order` rearranges the turns. `tamper(order, reply)` returns a changed reply, or None to lose it."""

    def __init__(self, order=list, tamper=lambda order, reply: reply):
        self._order, self._tamper = order, tamper
        TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1

    def get_node_ids(self):
        return [7, 8]

    def send_and_receive(self, messages, timeout=None):
        replies = [self._tamper(read_order(m.content)[0], self.ask(m)) for m in self._order(messages)]
        return [reply for reply in replies if reply is not None]

    def ask(self, message):
        message.metadata.__dict__["_message_id"] = str(uuid.uuid4())
        try:
            return app(message, Context(1, message.metadata.dst_node_id, {}, RecordDict(), {}))
        except Exception as error:
            return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, repr(error)), reply_to=message)


def run_locally(control, out, settings, grid=None):
    """Run `settings` (keys as in a file) to the end, and return the RunFolder. Findings only on request."""
    folder = RunFolder.create(load_settings({"findings": "off"}, settings, {"out": str(out)}))
    simulate(grid or LocalGrid(), folder, control)
    return folder
