"""The parts of `benchmark.py`. They use only the names that the docs show."""
