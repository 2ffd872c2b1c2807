"""What the learners with a critic share."""

from typing import Any

from maqac import settings
from maqac.algorithms.actor_learner import ActorLearner
from maqac_envs import EnvSpec, Observation


class TeamLearner(ActorLearner, kw_only=True):
    """A learner with an "actor" and a "critic". Its state has both, and their `team`."""

    critic_lr: float = settings.real(2e-3, settings.NON_NEGATIVE, "the critics' Adam rate")
    critic_width: int = settings.count(128, "units in each of a critic's hidden layers")
    critic_depth: int = settings.count(2, "each critic's hidden layers")
    critic_layer_norm: bool = settings.switch(True, "normalise hidden layers after the first")
    critic_sees_agent_state: bool = settings.switch(
        False, "give critics the agents' observations beside the global state"
    )

    _parts = _remembering = ("actor", "critic")

    def _model_options(self, spec: EnvSpec, obs: Observation) -> dict[str, Any]:
        return super()._model_options(spec, obs) | {
            "critic_head_hidden_size": self.critic_width,
            "critic_head_layer_num": self.critic_depth - 1,
            "norm_type": "LN" if self.critic_layer_norm else None,
            "actor_norm": False,
            "critic_sees_agent_state": self.critic_sees_agent_state,
        }
