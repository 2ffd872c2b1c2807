"""`Robot` and `Split` on a model of the user's, against plain MuJoCo."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import maqac
from maqac import envs
from tests.envs.mujoco.references import KEY, our_episode

XML = """
<mujoco>
  <worldbody>
    <body name="upper">
      <joint name="shoulder" axis="0 1 0" damping="0.1"/>
      <geom size="0.05" pos="0.3 0 0"/>
      <body pos="0.3 0 0">
        <joint name="elbow" axis="0 1 0" damping="0.1"/>
        <geom size="0.05" pos="0.3 0 0"/>
        <site name="hand" pos="0.3 0 0"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="strong" joint="shoulder" ctrlrange="-1 3"/>
    <motor joint="elbow"/>
  </actuator>
  <sensor><velocimeter site="hand"/></sensor>
</mujoco>"""
MODEL = mujoco.MjModel.from_xml_string(XML)
FIELDS = ("site_xpos", "xquat", "sensordata", "xipos", "subtree_com", "cinert", "cvel")


class Arm(envs.Robot):
    def observe(self, physics):
        return jnp.concatenate([physics.qpos, *(physics.derived[name].ravel() for name in FIELDS)])

    def reward(self, before, ctrl, after):
        return after.qpos[0] - before.qpos[0] + ctrl[0]

    def healthy(self, physics):
        return physics.qpos[0] < 0.6

    def observe_locally(self, physics, actuators, depth):
        return physics.qpos[actuators[0] :]


@pytest.mark.parametrize("engine", ["c", "mjx"])
def test_a_robot_from_a_file_follows_plain_mujoco(engine, tmp_path):
    (tmp_path / "arm.xml").write_text(XML)
    robot = Arm(tmp_path / "arm.xml", substeps=10, engine=engine, derived=FIELDS)
    env = envs.Split(robot, [["elbow"], ["strong"]], agent_obsk=0)
    actions = np.random.default_rng(0).uniform(-1, 1, (15, 2, 1)).astype(np.float32)
    start = np.array([0.1, -0.2]), np.array([0.5, 1.0])
    ours = jax.device_get(jax.jit(lambda: our_episode(env, start, actions))())

    data = mujoco.MjData(MODEL)
    data.qpos, data.qvel = start
    mujoco.mj_forward(MODEL, data)
    for step in range(len(actions) + 1):
        if step:
            before = data.qpos[0]
            data.ctrl = 1 + 2 * actions[step - 1, 1, 0], actions[step - 1, 0, 0]
            mujoco.mj_step(MODEL, data, nstep=10)
            np.testing.assert_allclose(
                ours.reward[step], data.qpos[0] - before + data.ctrl[0], atol=1e-4
            )
        state = np.concatenate([data.qpos, *(getattr(data, name).ravel() for name in FIELDS)])
        np.testing.assert_allclose(ours.obs.global_state[step, 0], state, atol=1e-4)
        local = [[data.qpos[1], 0], data.qpos]
        np.testing.assert_allclose(ours.obs.agent_state[step], local, atol=1e-4)
        assert (ours.terminated[step] == (data.qpos[0] >= 0.6)).all()
    assert ours.last[-1]


BALL = """
<mujoco>
  <worldbody>
    <geom type="plane" size="1 1 .1"/>
    <body pos="0 0 .099">
      <joint name="x" type="slide" axis="1 0 0"/>
      <joint type="slide" axis="0 0 1"/>
      <geom size=".1"/>
    </body>
  </worldbody>
  <actuator><motor joint="x" gear="20"/></actuator>
</mujoco>"""


class Ball(Arm):
    def observe(self, physics):
        return physics.derived["cfrc_ext"][1]


@pytest.mark.parametrize("engine", ["c", "mjx"])
def test_contact_forces_equal_plain_mujocos(engine):
    model = mujoco.MjModel.from_xml_string(BALL)
    env = Ball(model, substeps=3, engine=engine, derived=["cfrc_ext"])
    start, actions = (np.zeros(2), np.zeros(2)), np.ones((4, 1, 1), np.float32)
    ours = jax.jit(lambda: our_episode(env, start, actions))().obs.agent_state[-1, 0]
    data = mujoco.MjData(model)
    data.ctrl = 1
    mujoco.mj_step(model, data, nstep=12)
    mujoco.mj_rnePostConstraint(model, data)
    assert (np.abs(data.cfrc_ext[1, 1::2]) > 0.5).all()  # a torque, friction and support
    np.testing.assert_allclose(ours, data.cfrc_ext[1], atol=1e-3)


class Bare(envs.Robot):
    def observe(self, physics):
        return physics.qpos

    def reward(self, before, ctrl, after):
        return ctrl  # not a scalar


class Named(Bare):
    def observe(self, physics):
        return {"qpos": physics.qpos}


class Local(Bare):
    def reward(self, before, ctrl, after):
        return ctrl @ jnp.array([1, 10, 100])

    def observe_locally(self, physics, actuators, depth):
        return physics.qpos[actuators]


def edited(old, new):
    return mujoco.MjModel.from_xml_string(XML.replace(old, new))


def with_option(text):
    return edited("<worldbody>", f"{text}<worldbody>")


def test_an_actuator_with_two_inputs_stays_with_one_agent():
    model = edited('<motor joint="elbow"/>', '<pid joint="elbow" kp="1" kv=".1"/>')
    env = envs.Split(Local(model), [["elbow"], ["strong"]], agent_obsk=0)
    state, first = env.reset_to(np.array([0.25, 0.5]), np.zeros(2))
    assert first.obs.action_mask.tolist() == [[True, True], [True, False]]
    assert first.obs.agent_state.tolist() == [[0.5], [0.25]]
    _, timestep = env.step(KEY, state, jnp.array([[0.5, 1], [1, -1]]))
    assert timestep.reward.tolist() == [3 + 10 * 0.5 + 100] * 2


class Control(Bare):
    def reward(self, before, ctrl, after):
        return ctrl[0]


@pytest.mark.parametrize("engine", ["c", pytest.param("mjx", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("given", "controls"),
    [
        ('ctrlrange=".5 2.5" ctrllimited="false"', [0.5, 1.5, 2.5]),
        ('ctrlrange="0 4" ctrllimited="false"', [0, 2, 4]),
        ('ctrlrange="0 inf"', [0, 1, 2]),
        ('ctrlrange="-inf 5" ctrllimited="false"', [-5, 0, 5]),
        ('ctrlrange="-inf inf"', [-1, 0, 1]),
        ("", [-1, 0, 1]),
    ],
)
def test_actions_span_the_range_that_the_file_gives(given, controls, engine):
    robot = Control(edited('ctrlrange="-1 3"', given), engine=engine)
    env = envs.Split(robot, [["elbow"], ["strong"]])
    actions = jnp.array([[[0.0], [x]] for x in (-1, 0, 1)])
    _, timesteps = jax.jit(jax.vmap(lambda x: env.step(KEY, env.reset(KEY)[0], x)))(actions)
    assert timesteps.reward[:, 0].tolist() == controls


@pytest.mark.parametrize(
    ("actuator", "controls"),
    [
        ('<position joint="j" kp="9"/>', [0.5, 2.5]),
        ('<position joint="j" gear="-2"/>', [-5, -1]),
        ('<position joint="j" ctrlrange="1 2"/>', [1, 2]),
        ('<position joint="degrees"/>', [0, np.pi / 2]),
        ('<position joint="enforced"/>', [0, np.pi / 4]),
        ('<position tendon="t"/>', [3, 4]),
        ('<velocity joint="j"/>', [-1, 1]),
        ('<intvelocity joint="j" actrange="0 9"/>', [-1, 1]),
        ('<motor joint="j"/>', [-1, 1]),
    ],
)
def test_a_servo_without_a_range_of_controls_spans_that_of_its_joint(actuator, controls):
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco><worldbody><body><geom size=".1"/>
          <joint name="j" type="slide" range=".5 2.5" limited="false"/>
          <joint name="degrees" range="0 90" limited="false"/>
          <joint name="enforced" range="0 45" axis="1 0 0"/>
        </body></worldbody>
        <tendon><fixed name="t" range="3 4"><joint joint="j" coef="1"/></fixed></tendon>
        <actuator>{actuator}</actuator></mujoco>""")
    robot = Control(model, engine="c")
    play = jax.jit(jax.vmap(lambda x: robot.step(KEY, robot.reset(KEY)[0], x)[1].reward[0]))
    assert play(jnp.array([[[-1.0]], [[1.0]]])).tolist() == pytest.approx(controls)


def step_once(env):
    return jax.eval_shape(lambda: env.step(KEY, env.reset(KEY)[0], jnp.zeros((1, 2))))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Bare("missing.xml"), "missing.xml"),
        (lambda: Bare(XML), "from_xml_string"),
        (lambda: Bare(None), "model must be an MjModel or a path"),
        (lambda: Bare(mujoco.MjModel.from_xml_string("<mujoco/>")), "no actuators"),
        (lambda: Bare(MODEL, substeps=0), "substeps must be"),
        (lambda: Bare(MODEL, substeps=10**9), "substeps must be at most 10,000"),
        (lambda: Bare(MODEL, max_contacts=10**9), "max_contacts must be at most"),
        (lambda: Bare(MODEL, max_constraints=10**9), "max_constraints must be at most"),
        (lambda: envs.make("mujoco-hopper", render_size=10**9), "render_size must be at most"),
        pytest.param(
            lambda: maqac.train(envs.TimeLimit(Bare(MODEL, engine="warp"), 5), deterministic=True),
            "needs deterministic=True in the env",
            marks=pytest.mark.slow,
        ),
        (lambda: Bare(MODEL, derived=["xposs"]), "did you mean 'xpos'"),
        (lambda: Bare(MODEL, derived="xpos"), r"derived must be a list"),
        (lambda: step_once(Bare(MODEL)), r"reward must have shape \(\)"),
        (lambda: envs.Split(envs.TimeLimit(Bare(MODEL), 5), [[0], [1]]), "needs a bare Robot"),
        (lambda: envs.Split(Bare(MODEL), [[0], [1]], agent_obsk=1).reset(KEY), "must be 'full'"),
        (lambda: step_once(Arm(MODEL)), r"lacks 'site_xpos'.*derived=\['site_xpos'\]"),
        (lambda: step_once(Named(MODEL)), "must return one array"),
        (lambda: Bare(with_option('<option><flag sleep="enable"/></option>')), "state of sleep"),
        (
            lambda: Bare(with_option('<option integrator="implicit"/>'), engine="mjx"),
            "MJX cannot run this model.*IMPLICIT",
        ),
        (lambda: Bare(edited('range="-1 3"', 'range="-1 3" damping="1"'), engine="mjx"), "damping"),
    ],
)
def test_a_mistake_is_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
