"""Lift what an older maqac stored to the form of today, in memory only.

Nothing outside this package knows of older formats.
"""

from maqac.runs.migrations.config import FORMAT_VERSION, migrate

__all__ = ["FORMAT_VERSION", "migrate"]
