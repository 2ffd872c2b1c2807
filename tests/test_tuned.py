import dataclasses
import itertools

import flax.struct
import jax
import mujoco
import numpy as np
import optax
import pytest

import maqac
from maqac import envs, settings
from maqac.defaults import recipes
from maqac.learners import ALGORITHMS
from maqac.runs.plan import make_plan
from tests.probes import Probe, small, small_trainer
from tests.trivial import Trivial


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


def without_id(env):
    """The env as a user would hand it in."""
    return env.env


@pytest.mark.parametrize("algorithm", ["masac", "mappo", "gail"])
@pytest.mark.parametrize("task", ["mamujoco-hopper-3x1", "smax-5m_vs_6m", "mpe-simple-spread"])
def test_a_task_gets_the_settings_of_the_same_env_without_its_id(task, algorithm):
    env = envs.make(task)
    ours, theirs = (used(maqac.make_trainer(x, algorithm)) for x in (env, without_id(env)))
    assert ours == theirs != used(maqac.Trainer(env, ALGORITHMS[algorithm]()))


def test_at_most_ten_values_follow_from_an_id_and_each_reaches_the_trainer():
    tables = {"masac": recipes.BY_TASK, "gail": recipes.FOR_GAIL_BY_TASK}
    assert sum(len(row) for table in tables.values() for row in table.values()) <= 10
    for algorithm, table in tables.items():
        for task, row in table.items():
            found = used(maqac.make_trainer(task, algorithm))
            assert found | row == found, task


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_name_in_a_recipe_is_a_setting(name):
    known = {x for kind in (maqac.Trainer, *ALGORITHMS.values()) for x in settings.declared(kind)}
    for discrete, shared, limit, is_special in itertools.product(
        (True, False), (True, False), (None, 25, 1000), (True, False)
    ):
        spec = envs.EnvSpec(
            num_agents=2,
            action_size=1,
            discrete=discrete,
            shared_reward=shared,
            max_steps=limit,
            interchangeable=is_special,
        )
        facts = recipes.Facts(spec, is_special, row_bytes=100, has_images=is_special)
        assert recipes.recipe(ALGORITHMS[name](), facts).keys() <= known


@pytest.mark.parametrize(("length", "gamma"), [(10, 0.9), (100, 0.95), (200, 0.975), (5000, 0.99)])
def test_the_discount_follows_the_time_limit(length, gamma):
    assert maqac.make_trainer(envs.TimeLimit(own_robot().env, length)).algorithm.gamma == gamma


@pytest.mark.parametrize("task", ["smax-27m_vs_30m", "mamujoco-humanoid-17x1"])
def test_large_rows_get_a_replay_of_under_a_gigabyte(task):
    state = jax.eval_shape(maqac.make_trainer(task).start, jax.random.key(0))
    assert 3e8 < sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state.replay)) < 1e9


def test_nothing_depends_on_the_slot_of_a_car():
    found = used(maqac.make_trainer(without_id(envs.make("traffic"))))
    blind = {"agent_id": False, "share_actor": True, "normalize_observations": False}
    assert found | blind | {"critic_action": "own"} == found


def test_qmix_looks_less_far_ahead_than_vdn():
    found = [maqac.make_trainer("smax-2s3z", x).algorithm.gamma for x in ("qmix", "vdn")]
    assert found == [0.97, 0.98]


def test_only_a_robot_that_can_fall_trusts_its_lower_critic():
    found = [used(maqac.make_trainer(f"mamujoco-{x}")) for x in ("halfcheetah-2x3", "hopper-3x1")]
    assert [x["pessimism"] for x in found] == [0, 1]


def test_a_robot_with_many_joints_learns_from_fewer_steps_at_once():
    found = [used(maqac.make_trainer(f"mamujoco-{x}")) for x in ("walker-2x3", "ant-4x2")]
    assert [(x["n_step"], x["gamma"]) for x in found] == [(4, 0.993), (2, 0.985)]


@pytest.mark.parametrize("algorithm", ["masac", "hasac", "isac", "gail"])
@pytest.mark.parametrize("given", [{}, {"gamma": 0.99}])
def test_no_hopeful_critic_starts_far_sighted(algorithm, given):
    found = used(maqac.make_trainer("smax-smacv2_5_units", algorithm, **given))
    assert found["pessimism"] >= 0 or (found["horizon_updates"] and found["first_horizon"] < 1)


def test_a_critic_of_a_few_agents_with_their_own_rewards_sees_all_their_actions():
    found = [used(maqac.make_trainer("mpe-simple-reference", x)) for x in ("masac", "isac")]
    assert [x["critic_action"] for x in found] == ["joint", "own"]


def test_bins_are_for_continuous_actions():
    assert used(maqac.make_trainer(own_robot()))["critic_bins"]
    assert not used(maqac.make_trainer(Switches(own_robot())))["critic_bins"]


def test_a_loss_of_ones_own_changes_no_setting():
    class Halved(maqac.MASAC):
        def critic_loss(self, params, state, batch, target):
            return jax.tree.map(lambda x: x / 2, super().critic_loss(params, state, batch, target))

    assert used(maqac.make_trainer(own_robot(), Halved)) == used(maqac.make_trainer(own_robot()))


@pytest.mark.parametrize(
    "sizes",
    [
        {},
        {"critic_bins": 0, "actor_width": 64, "share_actor": True},
        {"critic_bins": 11, "twin_critic": False, "critic_width": 48, "critic_depth": 3},
    ],
)
def test_weights_of_other_sizes_fit(cheetah, sizes):
    source = maqac.make_trainer(cheetah, **sizes)
    state = jax.eval_shape(source.start, jax.random.key(0))
    assert used(maqac.make_trainer(cheetah, initial_params=state.learner.params)) == used(source)
    found = used(maqac.make_trainer(cheetah, initial_policy=source.policy(state)))
    actor = {name: x for name, x in sizes.items() if "actor" in name}
    assert found == used(maqac.make_trainer(cheetah)) | actor


def test_a_subclass_keeps_the_defaults_that_it_declares():
    class Plain(maqac.MASAC, kw_only=True):
        critic_bins: int = flax.struct.field(pytree_node=False, default=0)

    learner = maqac.make_trainer("mujoco-halfcheetah", Plain).algorithm
    assert (learner.critic_bins, learner.twin_critic) == (0, True)


def test_tuning_turns_no_baseline_into_another_method():
    env = envs.make("mpe-simple-spread", action_type="continuous")
    assert maqac.make_trainer(env, "isac").algorithm.value_per == "agent"
    assert maqac.make_trainer(env, "matd3").algorithm.twin_critic
    assert maqac.make_trainer(env, "maddpg").algorithm.actor_delay == 1
    for task in (env, "smax-3m"):
        learner = maqac.make_trainer(task, "hasac").algorithm
        assert (learner.share_actor, learner.critic_action) == (False, "joint")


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


@pytest.mark.parametrize("task", ["smax-6h_vs_8z", "smax-5m_vs_6m"])
def test_masac_is_the_default_learner(task):
    plan = make_plan(task, overrides={})
    assert (plan.algorithm_name, plan.trainer.algorithm.network) == ("masac", "entities")


def test_entities_yield_to_whatever_may_move_them():
    class Mine(envs.Wrapper):
        pass

    class Plain(maqac.MASAC):
        def make_model(self, spec, obs):
            return maqac.networks.DiscreteMAQAC(101, 96, 10)

    env, key = envs.make("smax-3s_vs_5z", simulator="maqac"), jax.random.key(0)
    assert used(maqac.make_trainer(envs.TimeLimit(env, 20)))["network"] == "entities"
    assert used(maqac.make_trainer(Mine(env)))["network"] == "mlp"
    assert used(maqac.make_trainer(env, Plain))["network"] == "mlp"
    assert used(maqac.make_trainer(env, "qmix", history=2))["network"] == "mlp"
    for network in ("mlp", "entities"):
        source = maqac.make_trainer(env, "masac", network=network)
        params = jax.eval_shape(source.start, key).learner.params
        assert used(maqac.make_trainer(env, "masac", initial_params=params)) == used(source)


def test_what_the_user_gives_wins_over_the_recipe():
    env = envs.make("smax-3m")
    usual = maqac.make_trainer(env)
    trainer = maqac.make_trainer(env, "masac", n_step=7, critic_action="joint")
    assert (trainer.n_step, trainer.algorithm.critic_action) == (7, "joint")
    model = maqac.networks.DiscreteMAQAC(75, 72, 8)
    algorithm = maqac.make_trainer(env, model=model).algorithm
    assert (algorithm.model, algorithm.gamma) == (model, usual.algorithm.gamma)
    assert algorithm.critic_action == maqac.MASAC.critic_action
    trainer = maqac.make_trainer(env, maqac.MASAC())
    assert trainer.algorithm == maqac.MASAC()
    assert trainer.num_envs == usual.num_envs != maqac.Trainer.num_envs


def test_the_number_of_envs_yields_to_a_small_replay_and_a_long_warmup():
    assert maqac.make_trainer(replay_size=2048, history=32).num_envs == 32
    assert make_plan("smax-3m", steps=1000, overrides={"warmup_steps": 900}).trainer.num_envs == 64


def test_weight_decay_is_adamws():
    params, gradients = np.float32([1, -2]), np.float32([0.5, 3])
    ours, theirs = (
        maqac.MASAC(weight_decay=0.3).optimizer("actor", 0.1),
        optax.adamw(0.1, weight_decay=0.3),
    )
    steps = [x.update(gradients, x.init(params), params)[0] for x in (ours, theirs)]
    np.testing.assert_allclose(*steps, rtol=1e-6)


def test_a_discount_that_is_given_holds_from_the_start():
    usual, given = (maqac.make_trainer(**x).algorithm for x in ({}, {"gamma": 0.9}))
    assert usual.horizon_updates > given.horizon_updates == 0


def test_a_horizon_grows_from_a_quarter_to_that_of_gamma():
    def value(updates):
        """That of 1 a step for ever, learned with the clock of updates held still."""
        horizon = {"gamma": 0.95, "first_horizon": 0.25, "horizon_updates": 10**8}
        learner = small(tau=0.3, entropy_in_target=False, **horizon)
        trainer = small_trainer(Probe(), learner, normalize_rewards=False, n_step=1)
        state = trainer.init(jax.random.key(0))
        state = state.replace(learner=state.learner.replace(updates=updates))
        return trainer.run(trainer.run(state, 400)[0], 10)[1]["q_value"]

    expected = [1 / (1 - 0.95**haste) for haste in (4, 2, 1)]
    found = jax.vmap(value)(np.int32([0, 5e7, 2e8]))
    np.testing.assert_allclose(found, expected, rtol=0.05)


def test_every_fourth_env_holds_its_noise():
    sizes = {"num_envs": 8, "warmup_steps": 96, "replay_size": 96, "stagger_episodes": False}
    trainer = maqac.Trainer(own_robot(), Trivial(), hold_noise=4, **sizes)
    actions = trainer.init(jax.random.key(0)).replay.rows.action[:, :, 0, 0]
    assert [len(set(x)) for x in actions.tolist()] == [12, 12, 12, 3] * 2
    assert len(set(actions[:, 0].tolist())) == 8


def test_a_learner_tuned_to_bfloat16_acts_in_float32(cheetah):
    key = jax.random.key(0)
    tuned, obs = maqac.make_trainer(precision="bfloat16").algorithm, cheetah.reset(key)[1].obs

    def slopes(algorithm):
        state = algorithm.init(key, cheetah.spec, obs)
        return jax.jacfwd(lambda x: algorithm.act(key, state, obs.replace(agent_state=x)))(
            obs.agent_state
        )

    np.testing.assert_array_equal(slopes(tuned), slopes(tuned.replace(precision="float32")))
