import jax
import numpy as np
import pytest

import maqac
from maqac import envs, hardware, settings
from maqac.runs.plan import make_plan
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


def test_the_tuned_sizes_yield_to_pixels_a_small_replay_and_a_long_warmup():
    pixels = maqac.make_trainer(envs.make("mujoco-halfcheetah", obs="rgb"))
    assert (pixels.num_envs, pixels.replay_size) == (32, 100_000)
    assert maqac.make_trainer(replay_size=4096, history=32).num_envs == 64
    assert make_plan(steps=1000, overrides={"warmup_steps": 900}).trainer.num_envs == 64


def test_a_learner_tuned_to_bfloat16_takes_a_model_and_acts_in_float32(cheetah):
    key = jax.random.key(0)
    tuned, obs = maqac.make_trainer(precision="bfloat16").algorithm, cheetah.reset(key)[1].obs
    model = maqac.networks.ContinuousMAQAC(12, 17, 3, "reparameterization")
    assert tuned.replace(model=model).init(key, cheetah.spec, obs).team.model == model

    def slopes(algorithm):
        state = algorithm.init(key, cheetah.spec, obs)
        return jax.jacfwd(lambda x: algorithm.act(key, state, obs.replace(agent_state=x)))(
            obs.agent_state
        )

    np.testing.assert_array_equal(slopes(tuned), slopes(tuned.replace(precision="float32")))


@pytest.mark.parametrize("shared", [True, False])
def test_weights_that_are_given_decide_whether_the_actor_is_shared(shared):
    source = maqac.make_trainer(share_actor=shared)
    policy = source.policy(jax.eval_shape(source.start, jax.random.key(0)))
    for given in ({"initial_policy": policy}, {"initial_params": policy.learner.params}):
        assert maqac.make_trainer(**given).algorithm.share_actor == shared
