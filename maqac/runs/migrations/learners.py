"""Lift the learner of an older `config.json` to the settings of today."""

from typing import Any


def from_5(stored: dict[str, Any]) -> None:
    """Change `stored["algorithm"]`, of a config of format 5, in place."""
