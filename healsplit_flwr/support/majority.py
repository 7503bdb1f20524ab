"""The one meaning of a majority, for the defense and for what a report says of it."""


def has_majority(groups: list[list[str]]) -> bool:
    """Whether the first group, which is the largest, holds more than half of all members."""
    return 2 * len(groups[0]) > sum(map(len, groups))
