"""Moved to `traffic/task.py`."""

from maqac_envs.traffic.task import portable as portable
from maqac_envs.traffic.task import reopened as reopened
