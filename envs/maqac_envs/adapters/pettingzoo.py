"""Any env as a PettingZoo env. The class, which needs PettingZoo, is in `pettingzoo_env.py`."""

from typing import TYPE_CHECKING, Any

from maqac_envs.adapters.session import Session
from maqac_envs.types import Env

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv


def to_pettingzoo(env: Env, *, render_mode: str | None = None) -> "ParallelEnv[str, Any, Any]":
    """Adapt `env` to PettingZoo's parallel API, with agents "agent_0", "agent_1" and so on.

    Args:
        env: any env under the contract.
        render_mode: "rgb_array" for a MuJoCo task whose `render()` should give pictures.
    """
    try:
        import pettingzoo  # noqa: F401
    except ModuleNotFoundError as error:
        if error.name != "pettingzoo":
            raise
        raise ValueError(
            'to_pettingzoo needs PettingZoo: pip install "maqac[pettingzoo]"'
        ) from None
    from maqac_envs.adapters.pettingzoo_env import Parallel

    return Parallel(Session(env, render_mode), render_mode)
