"""The parts of `scripts/benchmark.py`. Every timing has a process of its own."""
