"""Our simulator of SMAX against JaxMARL's, one step at a time.

Crowds amplify rounding, so each step of both begins from JaxMARL's state.
"""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from maqac import envs
from maqac_envs import keys
from maqac_envs.smax import MAPS, maps
from tests.envs.jaxmarl_pair import jaxmarl, scenario

LANES = (4, 8)  # each of the first axis plays in its own way
FIGHTS, WINS, FLEES, RUNS_OUT = range(4)
NORTH, EAST, SOUTH, WEST, STOP = range(5)
TOLERANCE = 1e-3


def test_the_maps_are_jaxmarls():
    assert set(MAPS) == set(jaxmarl.environments.smax.smax_env.MAP_NAME_TO_SCENARIO)
    for name, ours in MAPS.items():
        theirs = scenario(name)
        assert theirs.smacv2_position_generation == theirs.smacv2_unit_type_generation
        types = None if theirs.smacv2_unit_type_generation else tuple(theirs.unit_types.tolist())
        assert ours == maps.Map(theirs.num_allies, theirs.num_enemies, types)


def test_the_units_and_the_field_are_jaxmarls():
    theirs = jaxmarl.make("SMAX")
    assert list(maps.UNITS) == theirs.unit_type_names
    columns = "velocities attacks attack_ranges sight_ranges radiuses health weapon_cooldowns"
    table = [getattr(theirs, f"unit_type_{name}") for name in columns.split()]
    assert_allclose(list(maps.UNITS.values()), np.transpose(table), rtol=1e-6)
    assert (theirs.map_width, theirs.map_height) == (maps.SIDE, maps.SIDE)
    assert (theirs.world_steps_per_env_step, theirs.time_per_step) == (maps.TICKS, maps.TICK)
    assert (theirs.num_movement_actions, theirs.max_steps + 1) == (maps.MOVES, maps.MAX_STEPS)


def described(tree):
    leaves = jax.tree.leaves_with_path(tree)
    return [(jax.tree_util.keystr(path), x.shape, x.dtype) for path, x in leaves]


def errors(ours, theirs):
    """The largest in each lane."""
    assert described(ours) == described(theirs)
    pairs = zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True)
    gaps = [np.abs(np.asarray(x, float) - np.asarray(y, float)) for x, y in pairs]
    return np.max([gap.reshape(*LANES, -1).max(-1) for gap in gaps], axis=0)


def in_lanes(function):
    return jax.jit(jax.vmap(jax.vmap(function)))


def staged(state, allies):
    """Some lanes face enemies that are all but dead, and some are near the time limit."""
    state = jax.tree.map(np.array, state)
    state.inner.state.unit_health[WINS, :, allies:] = 1
    state.step[RUNS_OUT] = state.inner.state.step[RUNS_OUT] = 96
    return state


def choose(rng, obs, allies):
    """Random legal actions, which mostly attack or close in on the nearest enemy in sight."""
    mask = np.asarray(obs.action_mask)
    seen = np.asarray(obs.agent_state)[..., 13 * (allies - 1) : -10].reshape(
        *mask.shape[:3], -1, 13
    )
    east, north = np.moveaxis(seen[..., 1:3].sum(-2), -1, 0)
    weights = rng.random(mask.shape)
    weights[..., :STOP] += 0.7 * (np.stack([north, east, -north, -east], -1) > 0)
    weights[..., STOP + 1 :] *= 6
    weights[FLEES, ..., WEST] = 100
    return np.where(mask, weights, -1).argmax(-1).astype(np.int32)


class Battles:
    """Whole episodes in JaxMARL, with our simulator's version of every step."""

    def __init__(self, name):
        self.ours, theirs = (envs.make(f"smax-{name}", simulator=x) for x in ("maqac", "jaxmarl"))
        assert vars(self.ours.spec) == vars(theirs.spec)
        allies, rng = theirs.spec.num_agents, np.random.default_rng(0)
        self.keys = jax.random.split(jax.random.key(0), (1 + maps.MAX_STEPS, *LANES))
        self.start = in_lanes(lambda key: theirs.reset(keys.philox(key)))(self.keys[0])
        self.our_start = in_lanes(self.ours.reset)(self.keys[0])
        like_ours = functools.partial(jax.tree.unflatten, jax.tree.structure(self.our_start[0]))
        our_step = in_lanes(self.ours.step)
        their_step = in_lanes(lambda key, *rest: theirs.step(keys.philox(key), *rest))

        state, timestep = staged(self.start[0], allies), self.start[1]
        playing, self.steps = np.ones(LANES, bool), []
        while playing.any():
            key, action = self.keys[1 + len(self.steps)], choose(rng, timestep.obs, allies)
            given = key, like_ours(jax.tree.leaves(state)), action
            state, timestep = result = jax.device_get(their_step(key, state, action))
            self.steps.append((playing, errors(our_step(*given), result), given, result))
            playing = playing & ~timestep.last


@pytest.fixture(
    scope="module", params=["3s5z_vs_3s6z", pytest.param("smacv2_5_units", marks=pytest.mark.slow)]
)
def battles(request):
    return Battles(request.param)


def test_a_reset_equals_jaxmarls(battles):
    assert errors(battles.our_start, battles.start).max() < TOLERANCE


def test_each_step_equals_jaxmarls_up_to_every_kind_of_end(battles):
    allies, gaps, ends = battles.ours.spec.num_agents, [], set()
    for playing, error, _, (state, timestep) in battles.steps:
        gaps += error[playing].tolist()
        for lane in map(tuple, np.argwhere(playing & timestep.last)):
            assert error[lane] < TOLERANCE
            at_wall = state.inner.state.unit_positions[lane][:allies, 0].max() <= 0.5
            if not timestep.terminated[lane].all():
                ends.add("time")
            else:
                ends.add("win" if timestep.metrics["win"][lane] else "wall" if at_wall else "loss")
    assert ends == {"win", "loss", "wall", "time"}
    # Rounding may put a unit on the other side of a range.
    assert np.mean(np.array(gaps) > TOLERANCE) < 0.005 and np.median(gaps) < 2e-5


@pytest.mark.slow
def test_one_battle_alone_equals_its_lane(battles):
    def lane(tree):
        return jax.tree.map(lambda x: x[FIGHTS, 0], tree)

    pairs = [(battles.ours.reset(lane(battles.keys[0])), lane(battles.start))]
    for playing, error, given, result in battles.steps:
        if lane(playing) and lane(error) < TOLERANCE:
            pairs.append((battles.ours.step(*lane(given)), lane(result)))
    for ours, theirs in pairs:
        for x, y in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
            assert_allclose(np.asarray(x, float), np.asarray(y, float), atol=TOLERANCE)


@pytest.mark.slow
def test_a_battle_keeps_the_contract():
    envs.check(envs.make("smax-3m", simulator="maqac"))
