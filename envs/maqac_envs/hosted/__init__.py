"""Gymnasium's and PettingZoo's envs, which keep their state in Python and step on the host."""
