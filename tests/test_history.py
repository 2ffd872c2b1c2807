"""Training, saving and acting with `history` and `views`."""

import dataclasses
import json

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import maqac
from maqac import rollout
from maqac.rollout import View
from maqac.runs.execution import memory
from tests.learners.batches import ACTOR_CRITICS
from tests.probes import SMALL, Probe, lane, small, small_trainer
from tests.rollout.test_history import VIEWS, Crowd

KEY = jax.random.key(0)


@dataclasses.dataclass(frozen=True)
class Recall(Probe):
    """Shows each agent a coin at reset only, and pays at the end for naming it: 1, or 0.5 by luck.

    The global state forgets the coins too, so critics need their history as much as actors do.
    """

    length: int = 4
    terminates: bool = True
    discrete: bool = True

    @property
    def spec(self):
        size = 2 if self.discrete else 1
        return dataclasses.replace(super().spec, discrete=self.discrete, action_size=size)

    def features(self, state):
        coin = jnp.sign(state["cue"]) * (state["step"] == 0)
        return jnp.stack([coin, jnp.full(self.agents, state["step"], jnp.float32)], -1)

    def reward(self, state, action):
        right = (action.reshape(-1) > 0) == (state["cue"] > 0)
        return jnp.full(self.agents, right.mean() * (state["step"] == self.length))

    def timestep(self, state, reward):
        timestep = super().timestep(state, reward)
        mask = jnp.ones((self.agents, self.spec.action_size), bool)
        return timestep.replace(obs=timestep.obs.replace(action_mask=mask))


def train_to_recall(history, out):
    options = {"steps": 4000, "eval_episodes": 1000, "progress": False, **SMALL}
    return maqac.train(Recall(), small(), history=history, out=out, **options)


@pytest.fixture(scope="module")
def remembering(tmp_path_factory):
    return train_to_recall(4, tmp_path_factory.mktemp("run"))


def test_masac_solves_a_memory_task_with_history_and_guesses_without(remembering):
    assert remembering.eval_return > 0.97
    assert train_to_recall(1, "run").eval_return == pytest.approx(0.5, abs=0.04)


def test_a_loaded_policy_acts_as_the_trained_one_on_the_plain_env(remembering):
    loaded = maqac.load(remembering.run_dir)
    chex.assert_trees_all_equal(loaded, remembering.policy)
    assert rollout.evaluate(KEY, Recall(), loaded, episodes=200).returns.mean() > 0.97
    stored = json.loads((remembering.run_dir / "config.json").read_text())
    assert stored["trainer"]["history"] == 4
    assert {name: view["shift"] for name, view in stored["views"].items()} == {
        "obs": "-3:0",
        "prev_actions": "-3:-1",
    }


def test_collected_rows_are_plain_and_equal_stepping_by_hand(remembering):
    policy = remembering.policy
    rows = jax.device_get(rollout.collect(KEY, Recall(), policy, steps=20, num_envs=2))
    assert rows.timestep.obs.agent_state.shape == (2, 20, 2, 2)
    assert rows.timestep.reward[rows.timestep.last].mean() > 0.9
    for env, t in np.ndindex(2, 20):
        timestep = lane(rows.timestep, (env, t))
        if timestep.step == 0:
            history = policy.reset(timestep.obs)
        action = policy(KEY, history)
        np.testing.assert_array_equal(action, rows.action[env, t])
        if not timestep.last:
            history = policy.push(history, action, lane(rows.timestep, (env, t + 1)))


def test_a_collector_starts_a_history_only_where_none_is_lost(remembering):
    policy, collector = remembering.policy, rollout.Collector(Recall(), num_envs=2)
    fresh, step = collector.init(KEY), jax.jit(collector.step)
    started, _ = collector.step(KEY, fresh, policy)
    chex.assert_trees_all_equal(
        started, step(KEY, collector.init(KEY, views=policy.views), policy)[0]
    )
    for run, state in [(step, fresh), (collector.step, started.replace(history=None))]:
        with pytest.raises(ValueError, match=r"collector.init\(key, views=policy.views\)"):
            run(KEY, state, policy)


def test_a_policy_refuses_to_act_without_its_own_history(remembering):
    policy, timestep = remembering.policy, Recall().reset(KEY)[1]
    history, other = policy.reset(timestep.obs), policy.replace(views=None).reset(timestep.obs)
    batch = jax.tree.map(lambda x: x[None], (history, timestep.obs))
    for call, message in [
        (lambda: policy(KEY, timestep.obs), "needs its history"),
        (lambda: rollout.evaluate(KEY, Recall(), lambda *x: policy(*x)), "needs its history"),
        (lambda: policy(KEY, other), "other views"),
        (lambda: policy(KEY, batch[0]), "use jax.vmap"),
        (lambda: policy.reset(batch[1]), "use jax.vmap"),
        (lambda: policy.reset(timestep), "timestep.obs"),
        (lambda: policy.push(history, jnp.zeros(3), timestep), "action must have shape"),
        (lambda: policy.push(history, jnp.zeros(2), timestep.obs), "must be a TimeStep"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


class Witness(maqac.Algorithm):
    """Acts with a checksum of what each agent sees, and compares it with that of each batch."""

    def init(self, key, spec, obs):
        return {}

    def act(self, key, state, obs, *, explore=False):
        leaves = [x.reshape(*obs.active.shape, -1) for x in jax.tree.leaves(obs.agent_state)]
        seen = jnp.nan_to_num(jnp.concatenate(leaves, -1, dtype=jnp.float32))
        total = (seen * jnp.sin(1 + jnp.arange(seen.shape[-1]))).sum(-1) / 1000
        return jnp.broadcast_to(total[..., None], obs.action_mask.shape)

    def update(self, key, state, batch):
        wrong = jnp.abs(self.act(key, state, batch.obs) - batch.action).max(-1) > 1e-5
        return state, {"wrong": (wrong & batch.obs.active).sum(), "used": batch.obs.active.sum()}


def test_a_learner_trains_on_what_it_acted_on():
    views = VIEWS | {"next_obs": View("obs", shift=1, used_for_compute_actions=False)}
    options = {"replay_size": 8 * 12, "warmup_steps": 0, "normalize_observations": False}
    trainer = small_trainer(Crowd(discrete=False), Witness(), views=views, **options)
    trainer = trainer.replace(stagger_episodes=True, ramp_steps=100)
    _, metrics = trainer.run(trainer.init(KEY), 60)
    assert metrics["wrong"] == 0
    assert metrics["used"] > 100


class Bystanders(Crowd):
    """Has plain features, and as before NaN in its empty slots."""

    def observe(self, key, active):
        obs = super().observe(key, active)
        return obs.replace(agent_state=(obs.agent_state["tag"], obs.agent_state["image"][:, 0] / 9))


@pytest.mark.parametrize("name", ACTOR_CRITICS)
def test_every_learner_is_built_for_its_views(name):
    trainer = small_trainer(Bystanders(discrete=False), small(name, agent_id=False), history=3)
    state, _ = jax.eval_shape(lambda: trainer.run(trainer.init(KEY), 1))
    inputs = {layer["kernel"].shape[-2] for layer in state.learner.actor.params.values()}
    assert inputs == {3 * 7 + 2 * 4, 32}  # three observations and two actions; the hidden layer


@pytest.mark.slow
def test_empty_slots_never_reach_the_weights():
    trainer = small_trainer(Bystanders(discrete=False, shared=False), small("maddpg"), views=VIEWS)
    state, metrics = trainer.run(trainer.init(KEY), 3)
    chex.assert_tree_all_finite((state.learner, state.normalizer))
    assert metrics["critic_loss"] > 0


def test_history_costs_no_replay_memory_and_no_copy_of_it():
    sizes = []
    for history in (1, 8):
        trainer = small_trainer(Crowd(discrete=False), Witness(), replay_size=1_000_000)
        trainer = trainer.replace(history=history)
        state = jax.eval_shape(trainer.init, KEY)
        sizes.append(sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state)))
    used = jax.jit(trainer.run, donate_argnums=0).lower(state, 1).compile().memory_analysis()
    assert sizes[1] + used.temp_size_in_bytes < 1.02 * sizes[0]


def test_the_memory_check_counts_the_windows_in_a_batch(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**8)
    trainer = small_trainer(Probe(), batch_size=100_000)
    memory.require_memory(trainer)
    with pytest.raises(ValueError, match="batch_size 100,000 needs"):
        memory.require_memory(trainer.replace(history=50))


def test_equal_views_share_a_compilation_and_later_edits_do_not_reach_them():
    views = {"obs": View(shift=[-1, 0])}
    trainer, twin = (small_trainer(Probe(), views=dict(views)) for _ in range(2))
    assert hash(trainer.views) == hash(twin.views)
    assert jax.tree.structure(trainer) == jax.tree.structure(twin.replace(views=views))
    trainer = twin.replace(views=views)
    views["more"] = View("obs")
    assert list(trainer.views) == ["obs"]


def plus(view):
    return {"views": {"obs": View(), "mine": view}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"history": 0}, "history must be an integer of at least 1"),
        ({"history": 10**12}, "history must be at most 1,000"),
        ({"history": 1000}, "replay_size must be at least .* steps of history"),
        ({"history": 2, "views": VIEWS}, "history or views, not both"),
        ({"views": [View("obs")]}, "views must be a dict"),
        ({"views": {"obs": View(used_for_compute_actions=False)}}, "actors nothing to see"),
        (plus(View("obs", shift="x")), "view 'mine': shift must be"),
        (plus(View("action", shift=-1)), "view 'mine': unknown column .* 'actions'"),
        (plus(View("obs", shift=2, used_for_compute_actions=False)), "view 'mine': .* future"),
        (plus(View("obs", used_for_training=False)), "view 'mine': an actor must be trained"),
        (plus(View("obs", batch_repeat_value=2)), "view 'mine': replay samples single steps"),
    ],
)
def test_bad_views_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        small_trainer(Probe(), **options).init(KEY)
