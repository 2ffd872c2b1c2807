"""Moved to `converters` and `data_sources.py`."""
