"""Value decomposition with a monotone mixer."""

from typing import Any

from jax import Array

from maqac import settings
from maqac.learners.team_learner import TeamLearner
from maqac.learners.vdn import VDN, ValueState, Weights
from maqac_envs import EnvSpec, Observation


class QMIX(VDN, kw_only=True):
    """VDN in which the team's value is any rising function of the utilities.

    The "critic" reads the global state, and gives the positive weights of a small network that
    mixes them.
    """

    value_per: str = settings.choice(
        ("team",), "always team, since QMIX learns one value for the whole team"
    )
    critic_lr: float = settings.inherited(TeamLearner, "critic_lr", default=2e-3)
    critic_width: int = settings.inherited(TeamLearner, "critic_width", default=64)
    critic_depth: int = settings.inherited(TeamLearner, "critic_depth", default=1)
    mixer_width: int = settings.count(
        16, "hidden units of the network that combines the agents' values into the team's"
    )

    _parts = ("actor", "critic")

    def mix(self, params: Weights, state: ValueState, obs: Observation, utility: Array) -> Array:
        return state.team.mixed(params["critic"], obs, utility)

    def _model_options(self, spec: EnvSpec, obs: Observation) -> dict[str, Any]:
        return super()._model_options(spec, obs) | {
            "critic_head_hidden_size": self.critic_width,
            "critic_head_layer_num": self.critic_depth - 1,
            "mixer_width": self.mixer_width,
        }
