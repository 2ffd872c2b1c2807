"""The version, apart from `maqac` itself, which imports the modules that record it."""

__version__ = "0.2.0"
