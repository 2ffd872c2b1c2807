"""What the learners with a critic share."""

from typing import Any

from maqac import settings
from maqac.learners.actor_learner import ActorLearner
from maqac_envs import EnvSpec, Observation


class TeamLearner(ActorLearner, kw_only=True):
    """A learner with an "actor" and a "critic". Its state has both, and their `team`."""

    critic_lr: float = settings.real(2e-3, settings.NON_NEGATIVE, "the critics' learning rate")
    critic_width: int = settings.count(128, "units in each of a critic's hidden layers")
    critic_depth: int = settings.count(2, "how many hidden layers each critic has")
    critic_layer_norm: bool = settings.switch(
        True, "apply LayerNorm to each of a critic's hidden layers but the first"
    )
    critic_sees_agent_state: bool = settings.switch(
        False, "give the critics the agents' own observations as well as the global state"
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
