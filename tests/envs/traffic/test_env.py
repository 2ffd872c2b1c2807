import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from maqac import envs
from maqac_envs.checker import check_structure
from maqac_envs.traffic.simulation import observations
from maqac_envs.traffic.simulation.cars import Bodies
from maqac_envs.traffic.simulation.env import snapshot, traffic_of
from tests.envs.traffic.handmade import drive, recording

KEY = jax.random.key(0)


def make(*tracks, **options):
    return envs.make("traffic", recordings=recording(*tracks), **options)


def player(env, steps):
    """A function from actions [steps, A], or what broadcasts to them, to states and timesteps."""

    @jax.jit
    def play(actions, key):
        def step(carry, action):
            return env.step(key, carry[0], action[:, None]), carry

        return jax.lax.scan(step, env.reset(key), actions)[1]

    shape = (steps, env.spec.num_agents)
    return lambda actions, key=KEY: jax.device_get(
        play(np.broadcast_to(np.float32(actions), shape), key)
    )


def rows(flags):
    return np.flatnonzero(flags).tolist()


def test_the_default_env_keeps_the_contract():
    env = envs.make("traffic", max_steps=40)
    envs.check(env)
    assert not env.spec.shared_reward and len(traffic_of(env).scenes) == 4


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("options", [{}, {"control": "one", "obs": "raw"}])
def test_shapes_and_types_hold_with_every_option(options, x64):
    with jax.enable_x64(x64):
        env = make(drive(1, 1, [5] * 9), **options)
        check_structure(env)
        obs = jax.eval_shape(env.reset, KEY)[1].obs
    assert {leaf.dtype.name for leaf in jax.tree.leaves(obs)} == {"float32", "bool"}


@pytest.fixture(scope="module")
def lane():
    """Two slots for three cars in one lane, 20 m long. The first is recorded on rows 0 to 40."""
    tracks = [drive(7, 11, [5] * 41), drive(3, 31, [5] * 41), drive(5, 53, [5] * 41)]
    env = make(*tracks, slots=2, max_steps=100)
    return env, player(env, 83)


def test_speed_and_progress_follow_the_equations(lane):
    actions = np.random.default_rng(0).uniform(-1.5, 0.5, (83, 1))
    states, timesteps = lane[1](actions)
    progress, speed = 0.0, 5.0
    for row in range(1, 82):
        following = max(0.0, speed + 0.1 * 4 * np.clip(actions[row - 1, 0], -1, 1))
        reward = -5 if states.colliding[row, 0] else (speed + following) / 20
        assert timesteps.reward[row, 0] == pytest.approx(reward, abs=1e-5)
        progress, speed = progress + 0.1 * (speed + following) / 2, following
        assert states.progress[row, 0] == pytest.approx(progress, abs=1e-4)
        assert states.speed[row, 0] == pytest.approx(speed, abs=1e-4)
    assert (states.speed[:, 0] == 0).any()


def test_cars_enter_and_leave_on_their_recorded_frames_with_a_row_between(lane):
    _, timesteps = lane[1](0)
    assert rows(timesteps.obs.active[:, 0]) == [*range(41), *range(42, 83)]
    assert rows(timesteps.obs.active[:, 1]) == list(range(20, 61))
    assert [rows(column) for column in timesteps.terminated.T] == [[41], [61]]
    assert rows(timesteps.last) == [82] and timesteps.truncated[82, 0]
    np.testing.assert_allclose(timesteps.reward[40:44, 0], [0.5, 0.5, 0, 0.5], atol=1e-5)
    assert not timesteps.obs.agent_state[~timesteps.obs.active].any()
    assert (timesteps.metrics["success"] == 1).all()


def test_a_newcomer_waits_while_its_entry_is_blocked_and_the_next_while_slots_are_full(lane):
    actions = np.zeros((83, 2))
    actions[:40, 0], actions[40:, 0] = -1, 1  # the first car stops 3 m in, and later goes on
    states, timesteps = lane[1](actions)
    entered = rows(timesteps.obs.active[:, 1])[0]
    needed = 4 + 5**2 / 8 + 1  # a car's length, the braking distance and the margin
    assert states.progress[entered - 1, 0] < needed < states.progress[entered, 0]
    assert (states.progress[entered, 1], states.speed[entered, 1]) == pytest.approx(
        (0, 5), abs=1e-4
    )
    (left,) = rows(timesteps.terminated[:, 0])
    assert left > 42 and rows(states.car[:, 0] == 2)[0] == left + 1
    assert not states.colliding.any()


def test_a_collision_is_fined_counted_once_and_shown(lane):
    env, play = lane
    actions = np.zeros((83, 2))
    actions[22:, 0] = -1  # the first car stops at 14 m, and the second drives through it
    states, timesteps = play(actions)
    touching = states.present.all(axis=1) & (abs(np.diff(states.progress)[:, 0]) <= 4)
    assert rows(timesteps.reward[:, 1] == -5) == rows(touching) != []
    first = rows(touching)[0]
    assert timesteps.metrics["success"][first - 1 : first + 3].tolist() == [1, 0, 0, 0]
    assert timesteps.metrics["success"][65] == pytest.approx(1 / 3)
    picture = snapshot(env, states)
    np.testing.assert_array_equal(picture.colliding[:, 0], touching)
    np.testing.assert_allclose(picture.boxes[10, 0], [5, 0, 0, 4, 2], atol=1e-4)
    assert np.isnan(picture.boxes[10, 1]).all() and picture.controlled[10].tolist() == [True, False]


def test_cars_that_overlap_in_the_recording_enter_on_time_and_do_not_collide():
    env = make(drive(1, 1, [5] * 30), drive(2, 3, [5] * 28, start=(0, 1.5)))
    states, timesteps = player(env, 30)(0)
    assert rows(timesteps.obs.active[:, 1]) == list(range(2, 30))
    assert not states.colliding.any()


def test_one_car_is_controlled_while_the_rest_replay_and_the_raw_observation_is_intersims():
    slowing = drive(2, 1, np.linspace(6, 2, 81), start=(1000, 950), heading=np.pi / 2)
    env = make(slowing, drive(1, 11, [5] * 41, start=(900, 1000)), control="one", obs="raw")
    assert env.spec.num_agents == 1
    play = player(env, 45)
    episodes = [play(1, key) for key in jax.random.split(KEY, 8)]
    assert {int(states.frame[0]) for states, _ in episodes} == {0, 10}
    states, timesteps = next(episode for episode in episodes if episode[0].frame[0] == 10)
    end = rows(timesteps.last)[0]
    assert end == 22 and rows(timesteps.terminated) == [end]  # 5 t + 2 t^2 passes 20.5 m
    boxes = snapshot(env, states).boxes
    np.testing.assert_allclose(boxes[:end, 1, :2], slowing.position[10 : 10 + end], atol=1e-3)

    seen = jax.tree.map(lambda x: x[0, 0], timesteps.obs.agent_state)
    np.testing.assert_allclose(seen["state"], [900, 1000, 5, 0, 0], atol=1e-3)
    assert seen["relative_mask"].tolist() == [False, True, False, False]
    expected = np.zeros((4, 6))
    expected[1] = [100, slowing.position[10, 1] - 1000, -5, 5.5, np.pi / 2, 0]
    np.testing.assert_allclose(seen["relative_state"], expected, atol=1e-3)
    np.testing.assert_allclose(seen["path_x"], 900 + np.arange(10, 201, 10), atol=1e-3)
    np.testing.assert_allclose(seen["path_y"], 1000, atol=1e-3)


def test_reset_picks_any_recording_and_frame_and_places_the_cars_as_recorded():
    first = [drive(1, 5, [4] * 30, start=(1000, 0)), drive(2, 60, [3] * 40, start=(1000, 9))]
    second = [drive(1, 1, [2] * 50, start=(-5e5, 7e6), heading=1)]
    env = envs.make("traffic", recordings=[recording(*first), recording(*second)], max_steps=20)
    states = jax.jit(jax.vmap(lambda key: env.reset(key)[0]))(jax.random.split(KEY, 1000))
    picture, starts = snapshot(env, states), set()
    for scene, frame, boxes in zip(
        picture.scene, states.frame.tolist(), picture.boxes, strict=True
    ):
        tracks = (first, second)[scene]
        frame += tracks[0].first_frame
        (track,) = (track for track in tracks if track.first_frame <= frame <= track.last_frame)
        assert abs(boxes[0, :2] - track.position[frame - track.first_frame]).max() < 1e-3
        assert np.isnan(boxes[1:]).all()
        starts.add((int(scene), frame))
    frames = [(0, range(5, 35)), (0, range(60, 80)), (1, range(1, 31))]
    assert starts == {(scene, frame) for scene, span in frames for frame in span}


def test_the_arrays_of_a_step_do_not_grow_with_the_recording():
    def shapes(cars):
        env = make(*(drive(id, 10 * id, [5] * 21, start=(0, id % 4 * 3)) for id in range(cars)))
        state = jax.eval_shape(env.reset, KEY)[0]
        program = jax.make_jaxpr(env.step)(KEY, state, jnp.zeros((env.spec.num_agents, 1)))
        return [out.aval.shape for equation in program.eqns for out in equation.outvars]

    assert shapes(5) == shapes(200)


view = jax.jit(observations.ego_view)
STRAIGHT = np.outer(observations.NEAR_PATH, [1, 0, 0, 0]).astype(np.float32)
OWN = Bodies(STRAIGHT[0], np.float32(5), np.float32([4, 2]))


def others(poses, speeds, slots=12):
    padding = slots - len(poses)
    pose, speed = np.pad(poses, ((0, padding), (0, 0))), np.pad(speeds, (0, padding))
    bodies = Bodies(np.float32(pose), np.float32(speed), np.tile(OWN.size, (slots, 1)))
    return bodies, np.arange(slots) < len(poses)


def test_the_ego_observation_ignores_slot_order_slot_count_empty_slots_and_the_worlds_axes():
    random = np.random.default_rng(0)
    for count in (1, 3, 8, 11) * 5:
        poses = random.uniform([-10, -12, -3, -0.1], [30, 12, 3, 0.1], (count, 4))
        poses[-2:, :2] = [(3, 4), (3, -4)][:count]  # at one distance
        speeds = random.uniform(0, 8, count)
        expected = view(OWN, STRAIGHT, *others(poses, speeds))

        def moved(pose):
            place = (pose[..., 0] + 1j * pose[..., 1]) * np.exp(2j) + 30 - 50j
            return np.stack([place.real, place.imag, pose[..., 2] + 2, pose[..., 3]], -1, dtype="f")

        bodies, seen = others(poses, speeds, slots=20)
        bodies.pose[~seen] = random.uniform(-5, 5, (20 - count, 4))
        order = random.permutation(20)
        bodies = bodies._replace(pose=moved(bodies.pose)).take(order)
        found = view(OWN._replace(pose=moved(OWN.pose)), moved(STRAIGHT), bodies, seen[order])
        np.testing.assert_allclose(found, expected, atol=1e-3)
        assert found.shape == (83,) and abs(found).max() < 6


def test_the_ego_observation_picks_out_the_car_ahead_and_the_one_that_will_cross():
    ahead, beside, behind, crossing = (24, 0, 0, 0), (5, 3.5, 0, 0), (-9, 0, 0, 0), (12, 15, 0, 0)
    poses = np.array([beside, behind, ahead, crossing], float)
    poses[3, 2] = -np.pi / 2
    features = np.asarray(view(OWN, STRAIGHT, *others(poses, [5, 5, 2, 4])))
    np.testing.assert_allclose(features[27:31], [1, 20 / 20, 5 / 22.5, 3 / 3], atol=1e-5)
    np.testing.assert_allclose(features[31:35], [1, 12 / 15, 12.5 / 15, 4 / 5], atol=0.07)
    assert not features[37:43].any()
    np.testing.assert_allclose(
        features[43:].reshape(5, 8)[:, 1] * 15, [5, -9, 12, 24, 0], atol=1e-4
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"control": "two"}, "unknown control"),
        ({"obs": "rgb"}, "unknown obs"),
        ({"slots": 1}, "handmade needs slots from 2"),
        ({"slots": 10**6}, "to 1024"),
        ({"max_steps": 0}, "max_steps must be"),
        ({"max_acceleration": 0}, "max_acceleration must be"),
        ({"collision_penalty": "high"}, "collision_penalty must be"),
        ({"recordings": []}, "empty list"),
        ({"recordings": 1.5}, "recordings must be"),
        ({"recordings": "missing.csv"}, "missing.csv"),
        ({"recordings": "."}, "not a dataset"),
        ({"recordings": dataclasses.replace(recording(), name="bare")}, "bare has no vehicles"),
    ],
)
def test_a_bad_option_is_named(options, message):
    two = recording(drive(1, 1, [5] * 3), drive(2, 4, [5] * 3))
    with pytest.raises(ValueError, match=message):
        envs.make("traffic", **{"recordings": two, **options})
