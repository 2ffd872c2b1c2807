"""Score a run's driver on recordings that it was not trained on."""

import warnings
from typing import Any

import jax
from jax import Array

from maqac.learners import ALGORITHMS
from maqac.networks.models import MAQAC
from maqac.training.policy import Policy
from maqac_envs import Env
from maqac_envs.records import FROM_PYTHON
from maqac_envs.tasks import is_built_in, layers, name_of
from maqac_envs.traffic.simulation.env import Traffic
from maqac_envs.traffic.simulation.reopening import portable
from maqac_envs.traffic.simulation.scene_loading import as_list
from maqac_envs.traffic.simulation.snapshots import traffic_of
from maqac_rollout.traffic.drive_scores import scores
from maqac_rollout.traffic.each_car import EachCar


class HeldOut:
    """`recordings` may be whatever the traffic env's option takes."""

    def __init__(self, env: Env, recordings: Any) -> None:
        require_traffic(env, "held_out")
        if any(isinstance(x, str) and x == FROM_PYTHON for x in as_list(recordings)):
            raise ValueError(
                "this run has held_out recordings of your own, which its config cannot hold; "
                "pass them to maqac.train again"
            )
        self._env, self._test = env, EachCar(env, recordings=recordings)
        self.sources = portable({"recordings": recordings})["recordings"]  # for `config.json`
        if both := _recordings(traffic_of(env)) & _recordings(self._test.drives):
            warnings.warn(f"{min(both)[0]} is held out, but is also trained on", stacklevel=1)

    def metrics(self, key: Array, policy: Policy) -> dict[str, Array]:
        """The scores of `maqac eval --each-car`, to go beside those of the env."""
        agents = agents_for(policy, self._env, self._env.spec.num_agents)
        tally = self._test.drive(key, policy, agents=agents)
        found = scores(jax.tree.map(lambda x: x.sum(axis=0), tally))
        del found["success"]  # which is the env's own metric
        return found


def require_traffic(env: Env, option: str) -> None:
    if not any(isinstance(layer, Traffic) for layer in layers(env)):
        raise ValueError(f"{option} drives the cars of the traffic env, and this is {name_of(env)}")


def agents_for(policy: Policy, env: Env, trained: int) -> int | None:
    """The fewest agents among which `policy` can drive one car; None for those of `env`.

    It is 1 if the policy is known to treat alike all the slots that it was `trained` with.
    """
    if not is_built_in(env):  # a wrapper may count on the env's
        return None
    is_ours = type(policy.algorithm) in ALGORITHMS.values()
    model = getattr(getattr(policy.learner, "team", None), "model", None)
    is_shared = isinstance(model, MAQAC) and model.share_actor and not model.agent_id
    return 1 if is_ours and is_shared and policy.normalizer.agent_state is None else trained


def _recordings(traffic: Traffic) -> set[tuple[str, int]]:
    return {(scene.recording.name, scene.recording.rows) for scene in traffic.scenes}
