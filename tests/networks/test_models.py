import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from maqac.envs import Observation
from maqac.networks import ContinuousMAQAC, DiscreteMAQAC
from tests.probes import lane

KEY = jax.random.key(0)
KINDS = ["discrete", "regression", "reparameterization"]


def build(kind, *, leading=(4, 3), sizes=(7, 11, 5), **options):
    rng = np.random.default_rng(0)
    agent_state, global_state, action = (rng.normal(size=(*leading, n)).astype("f") for n in sizes)
    obs = {"agent_state": agent_state, "global_state": global_state}
    if kind == "discrete":
        obs["action_mask"] = rng.integers(0, 2, action.shape)
        model, action = DiscreteMAQAC(*sizes, **options), action.argmax(-1)
    else:
        model = ContinuousMAQAC(*sizes, kind, **options)
    data = {"obs": obs, "action": action}
    return model, model.init(KEY, data), data


def critic(model, params, data):
    return model.apply(params, data, mode="compute_critic")["q_value"]


@pytest.mark.parametrize("twin", [False, True])
@pytest.mark.parametrize("sizes", [(216, 264, 14), (265, 324, 14)])
@pytest.mark.parametrize("kind", KINDS)
def test_shapes_bounds_and_gradients_at_the_size_of_smac(kind, sizes, twin):
    model, params, data = build(kind, leading=(32, 8), sizes=sizes, twin_critic=twin)
    actor = model.apply(params, data, mode="compute_actor")
    shapes = {
        "discrete": {"logit": (32, 8, 14), "action_mask": (32, 8, 14)},
        "regression": {"action": (32, 8, 14)},
        "reparameterization": {"logit": ((32, 8, 14), (32, 8, 14))},
    }
    assert jax.tree.map(jnp.shape, actor) == shapes[kind]
    assert critic(model, params, data).shape == (2,) * twin + (32, 8) + (14,) * (kind == "discrete")

    huge = model.apply(jax.tree.map(lambda x: 30 * x, params), data, mode="compute_actor")
    if kind == "regression":
        assert np.abs(huge["action"]).max() == pytest.approx(1, abs=1e-7)
    if kind == "reparameterization":
        sigma = huge["logit"][1]
        np.testing.assert_allclose([sigma.min(), sigma.max()], np.exp([-20, 2]), rtol=1e-5)

    for called in ("actor", "critic"):

        def total(params, mode=f"compute_{called}"):
            return sum(x.sum() for x in jax.tree.leaves(model.apply(params, data, mode=mode)))

        for part, gradients in jax.jit(jax.grad(total))(params)["params"].items():
            assert {bool(x.any()) for x in jax.tree.leaves(jax.device_get(gradients))} == {
                part == called
            }


@pytest.mark.parametrize("kind", KINDS)
def test_every_form_of_input_gives_the_same(kind):
    model, params, data = build(kind)
    obs = data["obs"]
    mask = obs.get("action_mask", np.ones((4, 3, 5))) > 0
    record = Observation(obs["agent_state"], obs["global_state"], mask, np.ones((4, 3), bool))
    expected = model.apply(params, data, mode="compute_actor")
    for form in (obs, record, {"obs": record}):
        chex.assert_trees_all_equal(model.apply(params, form, mode="compute_actor"), expected)
        chex.assert_trees_all_equal(model.init(KEY, form, mode="compute_actor"), params)
    tuples = model.clone(agent_obs_shape=(7,), global_obs_shape=(11,), action_shape=(5,))
    np.testing.assert_array_equal(
        critic(tuples, params, data | {"obs": record}), critic(model, params, data)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_any_leading_axes_and_one_action_dimension(kind):
    model, params, data = build(kind, leading=(2, 4, 3), sizes=(7, 11, 1))
    for mode in ("compute_actor", "compute_critic"):
        whole = model.apply(params, data, mode=mode)
        for index in [1, (1, 2), (1, 2, 0)]:
            part = model.apply(params, lane(data, index), mode=mode)
            chex.assert_trees_all_close(part, lane(whole, index), atol=1e-6)
    actor = model.apply(params, data, mode="compute_actor")
    assert {x.shape for x in jax.tree.leaves(actor)} == {(2, 4, 3, 1)}


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_shared_global_state_serves_every_agent(kind):
    model, params, data = build(kind)
    shared = data["obs"]["global_state"][:, :1]
    once, repeated = (
        critic(model, params, data | {"obs": data["obs"] | {"global_state": x}})
        for x in (shared, shared.repeat(3, axis=1))
    )
    np.testing.assert_array_equal(once, repeated)
    flat = Observation(
        data["obs"]["agent_state"], shared[:, 0], np.ones((4, 3, 5)), np.ones((4, 3))
    )
    found = critic(model, params, data | {"obs": flat})
    np.testing.assert_allclose(found, once[:, 0] if kind == "discrete" else once, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "options", "affected"),
    [
        ("regression", {}, [False, True, False]),
        ("regression", {"critic_action": "joint"}, [True, True, True]),
        ("regression", {"critic_action": "joint", "value_per": "team"}, [True]),
        ("discrete", {}, [False, False, False]),
        ("discrete", {"critic_action": "joint"}, [True, False, True]),
    ],
)
def test_whose_value_sees_the_second_agents_action(kind, options, affected):
    model, params, data = build(kind, leading=(3,), **options)
    action = data["action"].copy()
    action[1] = (action[1] + 1) % 5
    changed = critic(model, params, data) != critic(model, params, data | {"action": action})
    assert changed.reshape(len(changed), -1).any(-1).tolist() == affected


@pytest.mark.parametrize(
    ("options", "actors_differ", "critics_differ"),
    [({}, False, False), ({"agent_id": True}, True, True), ({"share_actor": False}, True, False)],
)
def test_agents_that_see_the_same_differ_by_id_or_by_actor(options, actors_differ, critics_differ):
    model, params, data = build("regression", leading=(3,), **options)
    data = jax.tree.map(lambda x: x[:1].repeat(3, axis=0), data)
    action = model.apply(params, data, mode="compute_actor")["action"]
    assert (np.ptp(action, axis=0).max() > 1e-5) == actors_differ
    assert (np.ptp(critic(model, params, data)) > 1e-5) == critics_differ


def test_the_defaults_and_first_weights_are_di_engines():
    _, params, _ = build("discrete", sizes=(400, 11, 5))
    actor = params["params"]["actor"]
    shapes = [layer["kernel"].shape for layer in actor.values()]
    assert sorted(shapes) == [(64, 5), (64, 64), (400, 64)]
    for x in actor["hidden_0"].values():
        assert 0.9 / 20 < np.abs(x).max() <= 1 / 20


def test_the_activation_is_used():
    model, params, data = build("discrete", activation=lambda x: 0 * x)
    logit = model.apply(params, data, mode="compute_actor")["logit"]
    assert (logit == params["params"]["actor"]["output"]["bias"]).all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m, p, d: DiscreteMAQAC((7, 2), 11, 5), "agent_obs_shape"),
        (lambda m, p, d: DiscreteMAQAC(7, 11, 5, norm_type="BN"), "None or 'LN'"),
        (lambda m, p, d: DiscreteMAQAC(7, 11, 5, activation="relu"), "activation must be"),
        (lambda m, p, d: DiscreteMAQAC(7, 11, 5, actor_head_layer_num=-1), "at least 0"),
        (lambda m, p, d: ContinuousMAQAC(7, 11, 5, "hybrid"), "unknown action_space"),
        (lambda m, p, d: m.clone(value_per="team"), "critic_action='joint'"),
        (lambda m, p, d: m.apply(p, d, mode="actor"), "did you mean 'compute_actor'"),
        (lambda m, p, d: DiscreteMAQAC(7, 11, 5, "regression"), "twin_critic must be True or"),
        (lambda m, p, d: critic(m, p, d | {"action": d["action"].tolist()}), "must hold arrays"),
        (lambda m, p, d: critic(m, p, d | {"action": d["action"][:2]}), "does not fit"),
        (
            lambda m, p, d: DiscreteMAQAC(7, 11, 2).init(
                KEY, d["obs"] | {"action_mask": d["action"]}
            ),
            "action_mask must have shape",
        ),
        (lambda m, p, d: m.apply(p, d), "unknown mode None"),
        (lambda m, p, d: critic(m, p, d["obs"]), "data has no 'action'"),
        (lambda m, p, d: critic(m, p, d["action"]), "must be a dict or an Observation"),
        (lambda m, p, d: m.clone(agent_obs_shape=8).init(KEY, d), "7 features.* built for 8"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(*build("regression"))
