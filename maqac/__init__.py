"""Multi-agent Q actor-critic in pure-functional JAX."""

import lazy_loader

from maqac_envs import machine as _machine

_machine.limit_xla_threads()

# Names load on first use, so that the command line can start its clock before JAX loads.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
