import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import maqac
from maqac import envs
from tests.probes import CHEETAH, Matching, Probe, lane, small, small_trainer

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 3)
TRAINER = small_trainer(Matching())


def test_two_runs_equal_one_of_twice_the_length():
    start = TRAINER.init(KEY)
    whole, _ = TRAINER.run(start, 14)
    halves, _ = TRAINER.run(TRAINER.run(start, 7)[0], 7)
    chex.assert_trees_all_equal(whole.learner, halves.learner)
    chex.assert_trees_all_equal(whole.replay, halves.replay)


def test_metrics_cover_each_episode_once():
    trainer = small_trainer(Probe(length=5), warmup_steps=8 * 7)
    state, metrics = trainer.run(trainer.init(KEY), 5)  # 12 rows an env, with the warm-up's
    assert (metrics["episodes"], metrics["diverged"]) == (2 * 8, 0)
    assert (metrics["episode_return"], metrics["episode_length"]) == (5, 5)
    _, metrics = trainer.run(state, 1)
    assert metrics["episodes"] == 0
    assert np.isnan(metrics["episode_return"])


@pytest.mark.slow
def test_staggering_truncates_first_episodes_and_leaves_them_out_of_the_metrics():
    trainer = small_trainer(Probe(length=8), num_envs=4, warmup_steps=0, stagger_episodes=True)
    state, metrics = trainer.run(trainer.init(KEY), 16)
    ends = [np.flatnonzero(x).tolist() for x in state.replay.rows.timestep.truncated[..., 0]]
    assert ends == [[8], [2, 11], [4, 13], [6, 15]]
    assert (metrics["episodes"], metrics["episode_return"]) == (4, 8)


def test_a_ramp_grows_episodes_to_full_length():
    trainer = small_trainer(Probe(length=40), num_envs=2, warmup_steps=2 * 200, ramp_steps=2 * 76)
    state = trainer.init(KEY)
    expected, age = [], 0
    while age + (length := min(2 + age // 2, 40)) < 200:
        expected.append(length)
        age += length + 1
    rows = state.replay.rows.timestep
    assert rows.step[1][rows.truncated[1, :, 0]].tolist() == expected
    assert state.ended["episodes"] == 2 * expected.count(40) > 0


@pytest.mark.slow
def test_a_vmapped_seed_equals_its_single_run(cheetah):
    trainer = small_trainer(envs.TimeLimit(cheetah, 9))
    states, metrics = jax.vmap(lambda key: trainer.run(trainer.init(key), 3))(KEYS)
    state, expected = trainer.run(trainer.init(KEYS[1]), 3)
    chex.assert_trees_all_close(lane(metrics, 1), expected, rtol=1e-3, atol=1e-4)
    chex.assert_trees_all_close(
        lane(states.learner.actor.params, 1), state.learner.actor.params, atol=1e-3
    )
    assert len(set(metrics["critic_loss"].tolist())) == 3


@pytest.mark.slow
def test_float_settings_can_be_vmapped():
    def movement(rate):
        trainer = TRAINER.replace(algorithm=small(actor_lr=rate))
        start = trainer.init(KEY)
        pair = (start.learner.actor.params, trainer.run(start, 1)[0].learner.actor.params)
        return jnp.abs(jnp.subtract(*(jax.tree.leaves(params)[0] for params in pair))).max()

    rates = jnp.array([0, 1e-3, 1e-2])
    np.testing.assert_allclose(jax.vmap(movement)(rates), rates, rtol=1e-2)  # Adam's first step


@pytest.mark.parametrize(("num_envs", "updates_per_step", "delay"), [(1, 1, 2), (5, 4, 3)])
@pytest.mark.slow
def test_the_actor_steps_once_per_delay_under_vmap(num_envs, updates_per_step, delay, monkeypatch):
    executed, actor_step = [], maqac.MASAC.improve_actor

    def watched(*arguments):
        jax.debug.callback(lambda: executed.append(1))
        return actor_step(*arguments)

    monkeypatch.setattr(maqac.MASAC, "improve_actor", watched)
    trainer = small_trainer(
        Probe(),
        small(actor_delay=delay),
        num_envs=num_envs,
        updates_per_step=updates_per_step,
    )
    states, _ = jax.vmap(trainer.run, in_axes=(0, None))(jax.vmap(trainer.init)(KEYS), 6)
    critic_steps = 6 * updates_per_step
    assert states.learner.critic.optimizer.count.tolist() == [critic_steps] * 3
    assert states.learner.actor.optimizer.count.tolist() == [critic_steps // delay] * 3
    jax.effects_barrier()
    assert len(executed) == critic_steps // delay


def test_a_new_seed_rate_or_length_compiles_nothing(compilations):
    first, second = KEYS[0], KEYS[1]
    TRAINER.run(TRAINER.init(first), 1)
    compilations.clear()
    other = TRAINER.replace(algorithm=small(actor_lr=1e-4, gamma=0.5))
    other.run(other.run(other.init(second), 3)[0], 2)
    assert not compilations
    jax.jit(lambda x: x + 1)(0)
    assert compilations


def test_a_donated_replay_is_updated_in_place(cheetah):
    trainer = small_trainer(cheetah, replay_size=1_000_000)
    state = jax.eval_shape(trainer.init, KEY)
    replay = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state.replay))
    memory = jax.jit(trainer.run, donate_argnums=0).lower(state, 1).compile().memory_analysis()
    assert memory.alias_size_in_bytes >= replay
    assert memory.temp_size_in_bytes < 0.02 * replay


@pytest.mark.slow
def test_one_diverging_env_of_64_is_reset_counted_and_harmless(cheetah):
    class Sabotaged(envs.Wrapper):
        def on_reset(self, state, timestep):
            return {"inner": state, "doomed": jnp.array(False)}, timestep

        def step(self, key, state, action):
            inner, timestep = self.env.step(
                key, state["inner"], jnp.where(state["doomed"], jnp.nan, action)
            )
            return {**state, "inner": inner}, timestep

    trainer = small_trainer(Sabotaged(cheetah), num_envs=64, warmup_steps=3 * 64)
    state = trainer.init(KEY)
    state.collector.env_state.inner["doomed"] = jnp.arange(64) == 7
    state, metrics = trainer.run(state, 4)
    assert (metrics["diverged"], metrics["episodes"]) == (1, 1)
    rows = state.replay.rows.timestep
    assert rows.step[7, :7].tolist() == [0, 1, 2, 3, 0, 1, 2]
    assert np.argwhere(rows.truncated[..., 0]).tolist() == [[7, 3]]
    chex.assert_tree_all_finite((state.replay, state.normalizer, state.learner))


def test_a_hidden_joint_leaves_a_local_action_unchanged(cheetah):
    trainer = small_trainer(cheetah)
    policy = trainer.policy(trainer.init(KEY))
    still, front_foot_bent = np.zeros(9), np.eye(9)[8] * 0.3
    before, after = (
        policy(KEY, cheetah.reset_to(qpos, np.zeros(9))[1].obs) for qpos in (still, front_foot_bent)
    )
    assert (before[0] == after[0]).all()
    assert (before[1] != after[1]).all()


def test_only_an_exploring_policy_uses_its_key():
    policy = TRAINER.policy(TRAINER.init(KEY))
    obs = TRAINER.env.reset(KEY)[1].obs
    assert (policy(KEYS[0], obs) == policy(KEYS[1], obs)).all()
    policy = policy.replace(explore=True)
    assert (policy(KEYS[0], obs) != policy(KEYS[1], obs)).all()


@pytest.mark.slow
def test_training_works_under_x64():
    with jax.enable_x64():
        trainer = small_trainer(envs.make(CHEETAH))
        _, metrics = trainer.run(trainer.init(jax.random.key(0)), 2)
        assert np.isfinite(metrics["critic_loss"])


@pytest.mark.parametrize(
    ("trainer", "message"),
    [
        (TRAINER.replace(num_envs=0), "num_envs must be an integer of at least 1"),
        (TRAINER.replace(batch_size=2.5), "batch_size must be an integer"),
        (TRAINER.replace(replay_size=10), r"replay_size must be at least num_envs \* "),
        (TRAINER.replace(algorithm=maqac.MASAC(gamma=1.5)), "gamma must be between 0 and 1"),
        (TRAINER.replace(algorithm=maqac.MASAC(tau="0.1")), "tau must be a number"),
        (TRAINER.replace(algorithm=maqac.MASAC(critic_action="all")), "choices: joint, own"),
        (TRAINER.replace(algorithm=maqac.MASAC), "algorithm must be"),
        (TRAINER.replace(env="cheetah"), "env must be an Env"),
    ],
)
def test_bad_settings_are_named(trainer, message):
    with pytest.raises(ValueError, match=message):
        trainer.init(KEY)
