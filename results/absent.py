"""The control for hostile sums: the same sites never answer, so the honest ones train alone."""

from typing import Any, NoReturn

from healsplit_flwr.attacks import Attack


class Absent(Attack):
    def sums(self, *_: Any) -> NoReturn:
        raise ConnectionError("This site stays away.")
