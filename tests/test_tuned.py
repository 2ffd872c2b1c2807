import pytest

import maqac
from maqac import envs, hardware, settings
from maqac.tuned import TUNED


@pytest.mark.parametrize("task", TUNED)
def test_every_tuned_value_reaches_the_trainer(task, monkeypatch):
    monkeypatch.setattr(hardware, "has_bfloat16", lambda: True)
    trainer = maqac.make_trainer(task)
    used = settings.values(trainer) | settings.values(trainer.algorithm)
    assert used | TUNED[task] == used


def test_what_the_user_gives_wins_over_tuned_values():
    env = envs.make("smax-3m")
    trainer = maqac.make_trainer(env, "masac", n_step=7, critic_action="joint")
    assert (trainer.n_step, trainer.algorithm.critic_action) == (7, "joint")
    model = maqac.networks.DiscreteMAQAC(75, 72, 8)
    algorithm = maqac.make_trainer(env, model=model).algorithm
    assert (algorithm.model, algorithm.gamma) == (model, TUNED["smax-3m"]["gamma"])
    assert algorithm.critic_action == maqac.MASAC.critic_action
    trainer = maqac.make_trainer(env, maqac.MASAC())
    assert trainer.algorithm == maqac.MASAC()
    assert trainer.num_envs == TUNED["smax-3m"]["num_envs"] != maqac.Trainer.num_envs
