"""The env contract, tasks, wrappers and the checker."""

from maqac_envs import *  # noqa: F403
from maqac_envs import __all__ as __all__
