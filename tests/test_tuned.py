import dataclasses

import flax.struct
import jax
import mujoco
import numpy as np
import pytest

import maqac
from maqac import envs, settings
from maqac.defaults import hardware, recipes
from maqac.defaults.tuned import TUNED
from maqac.runs.plan import make_plan
from tests.probes import Probe


class Wheel(envs.Robot):
    def observe(self, physics):
        return physics.qvel

    def reward(self, before, ctrl, after):
        return after.qvel[0]


class Switches(envs.Wrapper):
    """Each agent drives all its actuators forwards or backwards."""

    @property
    def spec(self):
        return dataclasses.replace(self.env.spec, action_size=2, discrete=True)


def own_robot():
    body = '<worldbody><body><joint name="axle"/><geom size=".1"/></body></worldbody>'
    xml = f'<mujoco>{body}<actuator><motor joint="axle"/></actuator></mujoco>'
    return envs.TimeLimit(Wheel(mujoco.MjModel.from_xml_string(xml)), 20)


def used(trainer):
    return settings.values(trainer) | settings.values(trainer.algorithm)


@pytest.mark.parametrize(
    ("table", "given"),
    [
        (TUNED, {"algorithm": "masac", "network": "mlp"}),
        (recipes.TUNED_FOR_SOFT, {"algorithm": "masac"}),
        (recipes.TUNED_FOR_VALUES, {"algorithm": "qmix"}),
        (recipes.TUNED_ON_POLICY, {"algorithm": "mappo"}),
        (recipes.TUNED_FOR_GAIL, {"algorithm": "gail"}),
    ],
)
def test_every_tuned_value_reaches_the_trainer(table, given, monkeypatch):
    monkeypatch.setattr(hardware, "has_bfloat16", lambda: True)
    for task, entry in table.items():
        env = "gymnasium:Pendulum-v1" if task == "host" else task
        env = envs.make("traffic", recordings=0, control="each") if task == "traffic-each" else env
        env = own_robot() if task == "robot" else env
        found = used(maqac.make_trainer(env, **given))
        assert found | entry == found, task


def test_continuous_actions_have_settings_of_their_own():
    for task, entry in recipes.TUNED_CONTINUOUS.items():
        found = used(maqac.make_trainer(envs.make(task, action_type="continuous")))
        assert found | entry == found, task


def test_only_a_robot_with_continuous_actions_gets_the_settings_of_robots():
    plain = used(maqac.Trainer(Probe(), maqac.MASAC()))
    assert used(maqac.make_trainer(Probe())) == plain
    assert used(maqac.make_trainer(Switches(own_robot()))) == plain
    assert not used(maqac.make_trainer(Switches(envs.make("mujoco-ant"))))["critic_bins"]


def test_weights_and_models_of_the_default_sizes_fit_a_task_that_is_tuned_to_others():
    env, key = envs.make("mamujoco-halfcheetah-2x3"), jax.random.key(0)
    tuned, plain = maqac.make_trainer(env), maqac.make_trainer(env, critic_bins=0)
    assert (plain.algorithm.twin_critic, plain.algorithm.actor_width) == (True, 64)
    for source in (plain, tuned, maqac.make_trainer(env, twin_critic=True, critic_bins=11)):
        state = jax.eval_shape(source.start, key)
        for raw in ({}, {"normalize_rewards": False}):
            found = used(maqac.make_trainer(env, initial_params=state.learner.params, **raw))
            assert found == used(source) | raw
            found = used(maqac.make_trainer(env, initial_policy=source.policy(state), **raw))
            assert found["actor_width"] == source.algorithm.actor_width
            assert found["critic_bins"] == 51
    model = maqac.networks.ContinuousMAQAC(12, 17, 3, "reparameterization")
    given = tuned.replace(algorithm=tuned.algorithm.replace(model=model))
    with pytest.raises(ValueError, match="actor_width has no effect on a model of your own"):
        given.start(key)


@pytest.mark.parametrize("task", ["mamujoco-halfcheetah-6x1", "mujoco-ant"])
def test_a_critic_of_another_size_fits_a_task_that_is_tuned_to_a_large_one(task):
    env, key = envs.make(task), jax.random.key(0)
    tuned = maqac.make_trainer(env)
    assert tuned.algorithm.critic_width == 256
    plain = maqac.make_trainer(env, critic_bins=0)
    assert (plain.algorithm.critic_width, plain.algorithm.critic_depth) == (128, 2)
    for source in (plain, tuned, maqac.make_trainer(env, critic_width=48)):
        params = jax.eval_shape(source.start, key).learner.params
        assert used(maqac.make_trainer(env, initial_params=params)) == used(source)


def test_a_subclass_without_bins_has_the_twin_critics_that_it_then_needs():
    class Plain(maqac.MASAC, kw_only=True):
        critic_bins: int = flax.struct.field(pytree_node=False, default=0)

    learner = maqac.make_trainer("mujoco-halfcheetah", Plain).algorithm
    assert (learner.critic_bins, learner.twin_critic) == (0, True)


def test_tuning_turns_no_baseline_into_another_method():
    env = envs.make("mpe-simple-spread", action_type="continuous")
    assert maqac.make_trainer(env, "isac").algorithm.value_per == "agent"
    assert maqac.make_trainer(env, "matd3").algorithm.twin_critic
    assert maqac.make_trainer("mujoco-halfcheetah", "maddpg").algorithm.actor_delay == 1


def test_a_clone_starts_qmix_and_only_its_like_start_from_that():
    def policy(trainer):
        shapes = jax.eval_shape(trainer.start, jax.random.key(0)).replace(key=None)
        return trainer.policy(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))

    clone = policy(maqac.make_trainer("smax-3m", "masac", network="entities", replay_size=640))
    trainer = make_plan("smax-3m", "qmix", overrides={}, init=clone).trainer
    assert (trainer.algorithm.epsilon_updates, trainer.algorithm.actor_layer_norm) == (0, False)
    values = policy(maqac.make_trainer("smax-3m", "vdn", replay_size=640))
    with pytest.raises(ValueError, match=r"layer norms.*--no-actor-layer-norm"):
        make_plan("smax-3m", "masac", overrides={}, init=values)


def test_a_map_gets_its_best_learner():
    def learner(*arguments, **options):
        plan = make_plan(*arguments, overrides={}, env_options=options)
        return plan.algorithm_name, plan.trainer.algorithm.network

    assert learner("smax-6h_vs_8z") == ("qmix", "entities")
    assert learner("smax-6h_vs_8z", "ippo")[0] == "ippo"
    assert learner("smax-5m_vs_6m") == ("masac", "entities")
    assert learner("smax-8m", "masac") == ("masac", "entities")
    continuous = envs.make("smax-3s_vs_5z", action_type="continuous")
    assert type(maqac.make_trainer(continuous).algorithm) is maqac.MASAC


def test_tuned_entities_yield_to_whatever_may_move_them():
    class Mine(envs.Wrapper):
        pass

    class Plain(maqac.MASAC):
        def make_model(self, spec, obs):
            return maqac.networks.DiscreteMAQAC(101, 96, 10)

    env, key = envs.make("smax-3s_vs_5z", simulator="maqac"), jax.random.key(0)
    assert used(maqac.make_trainer(envs.TimeLimit(env, 20)))["network"] == "entities"
    for trainer in (
        maqac.make_trainer(Mine(env)),
        maqac.make_trainer(env, "masac", history=2),
    ):
        assert used(trainer) | TUNED[env.id] | {"network": "mlp"} == used(trainer)
    assert used(maqac.make_trainer(env, Plain))["network"] == "mlp"
    assert maqac.make_trainer(env, maqac.MASAC()).n_step == TUNED[env.id]["n_step"]
    assert used(maqac.make_trainer(env, "qmix", history=2))["network"] == "mlp"
    for network in ("mlp", "entities"):
        source = maqac.make_trainer(env, "masac", network=network)
        params = jax.eval_shape(source.start, key).learner.params
        assert used(maqac.make_trainer(env, "masac", initial_params=params)) == used(source)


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


def test_a_learner_tuned_to_bfloat16_acts_in_float32(cheetah):
    key = jax.random.key(0)
    tuned, obs = maqac.make_trainer(precision="bfloat16").algorithm, cheetah.reset(key)[1].obs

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
