from types import SimpleNamespace

from healsplit_flwr.transport import polling


class OneSilentNode:
    held, most_held = frozenset(), 0

    def push_messages(self, orders):
        self.held |= set(orders)
        self.most_held = max(self.most_held, len(self.held))
        return orders

    def pull_messages(self, awaited):
        answered, self.held = awaited - {"0"}, self.held & {"0"}
        return [SimpleNamespace(metadata=SimpleNamespace(reply_to_message_id=one)) for one in answered]


def test_a_silent_client_holds_up_no_other(monkeypatch):
    clock = iter(range(1000))
    monkeypatch.setattr(polling, "time", SimpleNamespace(monotonic=lambda: next(clock), sleep=lambda _: None))
    replies = polling.send_in_turns(grid := OneSilentNode(), list(map(str, range(50))), timeout=100, most=8)
    assert (len(replies), grid.most_held) == (49, 8)
