"""Closed-loop scores of a driver, and the baselines that it is set beside."""
