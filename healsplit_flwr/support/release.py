"""All hosts of a run have the same release, so no code has to understand another's messages."""

RELEASE = "0.3.0"
"""The version in pyproject.toml. An installed package's metadata can be older than the code that runs."""


def mismatch(here: str, there: str, their_release: object) -> str:
    """Why two parties cannot work together, or an empty string."""
    if their_release == RELEASE:
        return ""
    theirs = f"release {str(their_release)[:16]!r}" if their_release else "a release before 0.3.0"
    return f"{there} runs {theirs}, and {here} runs {RELEASE!r}. Install the same release on every host."
