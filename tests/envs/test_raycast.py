"""Ray-cast pictures, against OpenGL's depths and outlines, and the camera that both share."""

import pickle

import jax
import mujoco
import numpy as np
import pytest

from maqac import envs
from maqac_envs import registry
from maqac_envs.copies import without_copies
from maqac_envs.rendering import Camera, Pixels, find_robot
from maqac_envs.rendering.opengl import painter
from maqac_envs.rendering.raycast import RayCamera
from tests.opengl import require_gl

KEY = jax.random.key(0)
SIZE = 96
SCENE = """
<mujoco>
  <visual><quality shadowsize="0" offsamples="0"/></visual>
  <default><geom contype="0" conaffinity="0"/></default>
  <asset>
    <material name="green" rgba="0 1 0 1"/>
    <mesh name="wedge" vertex="0 0 0  .4 0 0  0 .4 0  0 0 .5"/>
    <hfield name="hill" nrow="3" ncol="3" size=".3 .3 .3 .01" elevation="0 0 0 0 1 0 0 0 0"/>
  </asset>
  <worldbody>
    <camera name="side" pos="0.2 -2.5 1" xyaxes="1 0 0 0 .3 1"/>
    <camera name="plan" pos="0 0 3" projection="orthographic" fovy="3"/>
    <camera name="lens" pos="0 -2 2" xyaxes="1 0 0 0 1 1" resolution="64 48"
            sensorsize=".04 .03" focal=".04 .035" principal=".004 .002"/>
    <geom type="plane" size="9 9 .1"/>
    <geom type="box" size=".2 .1 .3" pos="-.8 .3 .3" euler="0 0 30" material="green"/>
    <geom type="cylinder" size=".15 .2" pos=".9 .2 .4" euler="50 20 0"/>
    <geom size=".3" pos="0 -1 .6" group="3"/>
    <geom size=".3" pos=".3 -1 .6" rgba="1 1 1 0"/>
    {more}
    <body mocap="true" pos="0 0 9"><geom type="ellipsoid" size=".2 .1 .15"/></body>
    <body pos="0 0 .5">
      <joint name="x" type="slide" axis="1 0 0"/><joint name="turn"/>
      <geom size=".15" rgba="1 0 0 1"/>
      <camera name="eye" xyaxes="0 -1 0 .2 0 1" fovy="80"/>
      <camera name="chase" mode="trackcom" pos="0 -2 1" xyaxes="1 0 0 0 .5 1"/>
      <body><joint name="arm" axis="0 1 0"/>
        <geom type="capsule" size=".05" fromto="0 .2 0 .5 .2 0"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="x"/><motor joint="arm"/></actuator>
  <keyframe><key name="start" mpos="-.4 -.5 .3"/></keyframe>
</mujoco>"""
DETAILS = """
<geom type="mesh" mesh="wedge" pos=".4 -.6 0"/><geom type="hfield" hfield="hill" pos="0 1 .02"/>"""
POSES = np.float32([[0.2, 0.3, -0.6], [0, 0, 0]])


class Plain(envs.Robot):
    def observe(self, physics):
        return physics.qpos

    def reward(self, before, ctrl, after):
        return after.qpos[0]


def scene(more="", engine="c"):
    model = mujoco.MjModel.from_xml_string(SCENE.format(more=more))
    return Plain(model, keyframe="start", engine=engine)


def by_opengl(robot, name, poses):
    """Each pixel's geom, its depth beyond the near plane, and the depth of the far plane."""
    require_gl()
    robot.model.vis.quality.offsamples = 0
    camera = Camera(robot, SIZE, name)
    flags = camera._scene.flags
    flags[mujoco.mjtRndFlag.mjRND_SEGMENT] = flags[mujoco.mjtRndFlag.mjRND_IDCOLOR] = True
    segments = camera.draw(*poses)[..., 0].ravel()
    drawn = camera._scene.geoms[: camera._scene.ngeom]
    geoms = np.array([-1, *(geom.objid for geom in drawn)])[segments]
    buffer, area = np.empty((SIZE, SIZE), np.float32), mujoco.MjrRect(0, 0, SIZE, SIZE)
    painter().run(lambda: mujoco.mjr_readPixels(None, buffer, area, camera._buffers))
    eye, share = camera._scene.camera[0], buffer[::-1].ravel().astype(float)
    near, far = eye.frustum_near, eye.frustum_far
    depth = (
        near + share * (far - near) if eye.orthographic else near / (1 - share * (1 - near / far))
    )
    return geoms, depth - near


def assert_like_opengl(robot, name, poses):
    geoms, depth = by_opengl(robot, name, poses)
    hits = jax.jit(RayCamera(robot, SIZE, name).look)(poses)[0]
    found, distance = np.asarray(hits.geom), np.asarray(hits.distance)
    # OpenGL draws polygons inside a round geom, and a floor that ends.
    found = np.where((found == 0) & (geoms == -1) & (distance > 6), -1, found)
    assert (found == geoms).mean() > 0.99
    large = [geom for geom in np.union1d(geoms, found) if (geoms == geom).sum() > 30]
    assert len(large) >= 3
    for geom in large:
        ours, theirs = found == geom, geoms == geom
        assert (ours & theirs).sum() / (ours | theirs).sum() > 0.85, geom
        if geom >= 0:
            assert np.median(np.abs(distance / depth - 1)[ours & theirs]) < 0.01, geom


@pytest.mark.parametrize("name", [None, "side", "plan", "lens", "eye", "chase"])
def test_outlines_and_depths_are_those_of_opengl(name):
    assert_like_opengl(scene(DETAILS), name, POSES)


@pytest.mark.parametrize("task", ["reacher", "halfcheetah", "ant"])
def test_so_are_those_of_the_built_in_tasks(task):
    robot = find_robot(envs.make(f"mujoco-{task}", engine="c"))
    moved = robot.model.qpos0 + 0.8 * np.eye(robot.model.nq)[0]
    assert_like_opengl(robot, None, np.float32([moved, robot.model.qpos0]))


@pytest.mark.slow
def test_mjx_draws_the_same_pictures_without_the_host():
    on_host, on_device = (RayCamera(scene(engine=x), 48, "chase") for x in ("c", "mjx"))
    assert not on_device.uses_host
    assert "callback" not in str(jax.make_jaxpr(on_device.picture)(POSES))
    poses = np.stack([POSES, -POSES])
    first, second = (jax.jit(jax.vmap(x.picture))(poses).astype(int) for x in (on_host, on_device))
    assert (np.abs(first - second) > 2).mean() < 0.002
    assert RayCamera(scene(DETAILS, "mjx"), 8).uses_host


def test_geoms_have_their_colours_and_the_floor_moves_past_for_ever():
    draw = jax.jit(RayCamera(scene(), 64, "chase").picture)
    red, green, blue = np.asarray(draw(0 * POSES))
    assert ((red > 100) & (green == 0) & (blue == 0)).sum() > 50
    assert ((red == 0) & (green > 100) & (blue == 0)).sum() > 50
    assert len(np.unique(red[(green == 0) & (red > 0)])) > 10  # the ball is lit
    far, on = (np.asarray(draw(np.float32([[x, 0, 0], [0, 0, 0]])), int) for x in (300, 300.2))
    assert np.abs(far - on)[:, -8:].max() > 15


def test_pixels_hide_the_state_from_the_actor_and_not_from_the_critic(cheetah):
    start = find_robot(cheetah).model.qpos0, np.zeros(9)
    plain = cheetah.reset_to(*start)[1].obs
    env = envs.make(cheetah.id, engine="c", obs="pixels", render_size=8)
    obs = env.reset_to(*start)[1].obs
    assert jax.tree.map(np.shape, obs.agent_state) == {"rgb": (2, 3, 8, 8)}
    np.testing.assert_array_equal(obs.global_state, plain.global_state)
    both = envs.make(cheetah.id, engine="c", obs="rgb", renderer="raycast", render_size=8)
    seen = pickle.loads(pickle.dumps(both)).reset_to(*start)[1].obs.agent_state
    np.testing.assert_array_equal(seen["rgb"], obs.agent_state["rgb"])
    np.testing.assert_array_equal(seen["state"], plain.agent_state)
    assert "renderer" not in env.options
    assert len(without_copies(envs.TimeLimit(env, 5), obs).agent_state["rgb"]) == 1
    assert without_copies(envs.Wrapper(env), obs) is obs


def test_each_agent_of_a_users_env_gets_its_own_camera_in_every_lane(monkeypatch):
    monkeypatch.setitem(registry._REGISTERED, "own", lambda: envs.Split(scene(), [[0], [1]]))
    env = envs.make("own", obs="pixels", camera=["eye", "side"], render_size=16)
    assert env.options["camera"] == ["eye", "side"]
    joints = np.random.default_rng(0).uniform(-1, 1, (2, 2, 3)).astype(np.float32)
    obs = jax.jit(jax.vmap(jax.vmap(env.reset_to)))(joints, joints)[1].obs
    seen = without_copies(env, obs).agent_state["rgb"]
    assert seen.shape == (2, 2, 2, 3, 16, 16)
    for agent, name in enumerate(["eye", "side"]):
        draw = jax.jit(RayCamera(scene(), 16, name).picture)
        for lane in np.ndindex(2, 2):
            alone = draw(np.stack([joints[lane]] * 2)).astype(int)
            np.testing.assert_allclose(seen[lane][agent], alone, atol=1)


def test_reachers_target_never_slips_between_the_rays():
    camera = RayCamera(find_robot(envs.make("mujoco-reacher", engine="c")), 64)
    targets = np.random.default_rng(0).uniform([-0.19, -0.14], [-0.04, 0.14], (128, 2))
    poses = np.pad(targets, [(0, 0), (2, 0)])[:, None].repeat(2, axis=1)
    hits = jax.jit(jax.vmap(camera.look))(poses)[0]
    assert (np.asarray(hits.geom) == camera._framing.model.geom("target").id).any(axis=1).all()


@pytest.mark.parametrize(
    ("scale", "base"), [(0.01, "<freejoint/>"), (10, "<freejoint/>"), (0.02, "")]
)
def test_a_robot_fills_the_picture_whatever_its_size_and_wherever_it_goes(scale, base):
    require_gl()
    xml = f"""
    <mujoco>
      <visual><quality shadowsize="0"/></visual>
      <worldbody>
        <geom type="plane" size="50 50 .1"/><geom type="box" size="1 1 1" pos="40 40 1"/>
        <body pos="3 2 {2 * scale}">{base}<geom size="{scale}" rgba="1 0 0 1"/>
          <body><joint name="arm"/>
            <geom type="capsule" size="{scale / 3}" fromto="0 0 0 {2 * scale} 0 0" rgba="1 0 0 1"/>
          </body>
        </body>
      </worldbody>
      <actuator><motor joint="arm"/></actuator>
    </mujoco>"""
    robot = Plain(mujoco.MjModel.from_xml_string(xml), engine="c")
    camera, start = Camera(robot, 48, slack=0), robot.model.qpos0
    for moved in (0, 30 * scale):
        qpos = start + moved * (np.arange(len(start)) < 3)
        picture = camera.draw(qpos, start).astype(int)
        rows, columns = np.nonzero(picture[..., 0] > picture[..., 1] + 30)
        assert np.ptp(columns) > 12
        assert 0 < min(rows.min(), columns.min()) < max(rows.max(), columns.max()) < 47


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"obs": "pixel"}, "did you mean 'pixels'"),
        ({"renderer": "raycast"}, "renderer needs a picture"),
        ({"obs": "pixels", "renderer": "ray"}, "unknown renderer 'ray'"),
        ({"obs": "pixels", "render_size": 2048}, "at most 1,024"),
        ({"obs": "pixels", "camera": "trak"}, "did you mean 'track'"),
        ({"obs": "pixels", "camera": ["track"]}, "a list of 2, one for each agent"),
        ({"obs": "pixels", "camera": 0}, "camera must be a name"),
    ],
)
def test_bad_options_are_refused(cheetah, options, message):
    with pytest.raises(ValueError, match=message):
        envs.make(cheetah.id, engine="c", **options)


def test_a_model_without_cameras_says_so():
    with pytest.raises(ValueError, match="the model has no named cameras"):
        Pixels(envs.make("mujoco-reacher", engine="c"), camera="eye")
