"""Small models, random inputs for them, and the oracle."""

import mujoco
import mujoco.rollout
import numpy as np

STATE = mujoco.mjtState
FULLPHYSICS = int(STATE.mjSTATE_FULLPHYSICS)
CTRL = int(STATE.mjSTATE_CTRL)
USER = int(STATE.mjSTATE_USER)
USER_BITS = [1 << i for i in range(int(STATE.mjNSTATE)) if USER & (1 << i)]

# A free ball on the floor, tied to a mocap body, beside a lever with an activation.
SCENE = """
<mujoco>
  <option timestep="0.005" tolerance="1e-14"/>
  <size nuserdata="2"/>
  <worldbody>
    <geom type="plane" size="2 2 .1"/>
    <body name="hand" mocap="true" pos=".02 0 .3" euler="0 10 0"/>
    <body name="ball" pos="0 0 .099">
      <freejoint/>
      <geom size=".1" mass="1"/>
      <site name="ball"/>
    </body>
    <body pos="1 0 1">
      <joint name="lever" axis="0 1 0" damping=".1"/>
      <geom size=".05" pos=".3 0 0" mass=".5" contype="0" conaffinity="0"/>
    </body>
  </worldbody>
  <equality>
    <connect body1="ball" body2="hand" anchor="0 0 0" solref=".2 1"/>
    <joint joint1="lever" active="false" solref=".1 1"/>
  </equality>
  <actuator>
    <motor joint="lever"/>
    <general joint="lever" dyntype="filter" dynprm=".05" ctrlrange="-1 1"/>
  </actuator>
  <sensor>
    <jointpos joint="lever"/>
    <framequat objtype="xbody" objname="hand"/>
    <accelerometer site="ball"/>
    <clock/>
  </sensor>
</mujoco>
"""

PENDULUM = """
<mujoco>
  <option timestep="0.01" {option}>{flag}</option>
  <worldbody>
    <body>
      <joint name="hinge" axis="0 1 0" {joint}/>
      <geom size="{size}" pos="{length} 0 0" mass="{mass}"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="hinge" {motor}/>
    <general joint="hinge" dyntype="filter" dynprm=".05" ctrlrange="-1 1"/>
  </actuator>
  <sensor><jointpos joint="hinge"/><jointactuatorfrc joint="hinge"/></sensor>
</mujoco>
"""

# A ball on two sliders, in frictional contact with the floor.
PUCK = """
<mujoco>
  <option timestep="0.005" tolerance="1e-14" {option}/>
  <worldbody>
    <geom type="plane" size="2 2 .1" friction=".3"/>
    <body pos="0 0 .099">
      <joint name="x" type="slide" axis="1 0 0"/>
      <joint name="z" type="slide" axis="0 0 1"/>
      <geom size=".1" mass="1" friction=".5"/>
      <site name="puck" size=".11"/>
    </body>
  </worldbody>
  <actuator><motor joint="x"/><motor joint="z"/></actuator>
  <sensor><touch site="puck"/></sensor>
</mujoco>
"""

# Never simulated: it has the features from which MJX derives constants.
RIGGING = """
<mujoco>
  <worldbody>
    <geom type="plane" size="2 2 .1"/>
    <site name="top" pos="-.5 0 2"/>
    <geom name="pulley" size=".1" pos="0 0 1.5" contype="0" conaffinity="0"/>
    <site name="side" pos="0 0 1.7"/>
    <body pos=".5 0 1">
      <joint name="slide" type="slide"/>
      <geom type="mesh" mesh="wedge"/>
      <site name="load"/>
    </body>
  </worldbody>
  <asset><mesh name="wedge" vertex="0 0 0 .1 0 0 0 .1 0 0 0 .1"/></asset>
  <tendon>
    <spatial springlength="0 2">
      <site site="top"/><geom geom="pulley" sidesite="side"/><site site="load"/>
    </spatial>
  </tendon>
  <equality><joint joint1="slide"/></equality>
  <actuator><motor joint="slide"/></actuator>
</mujoco>
"""


def scene():
    return mujoco.MjModel.from_xml_string(SCENE)


def scenes():
    """Three scenes that differ in parameters, and in the inputs that a spec may leave out."""
    first, heavy, moved = scene(), scene(), scene()
    heavy.body("ball").mass = 1.5
    mujoco.mj_setConst(heavy, mujoco.MjData(heavy))
    heavy.opt.gravity[2] = -5
    moved.body("hand").pos[0] += 0.05
    moved.body("hand").quat = [0.8, 0.6, 0, 0]
    moved.eq_active0[:] = [0, 1]
    return [first, heavy, moved]


def pendulum(*, option="", flag="", joint="", motor="", size=0.05, length=0.3, mass=1.0):
    return mujoco.MjModel.from_xml_string(PENDULUM.format(**locals()))


def puck(option=""):
    return mujoco.MjModel.from_xml_string(PUCK.format(option=option))


def rigging():
    return mujoco.MjModel.from_xml_string(RIGGING)


def default_state(model, spec=FULLPHYSICS):
    state = np.empty(mujoco.mj_stateSize(model, spec))
    mujoco.mj_getState(model, mujoco.MjData(model), state, spec)
    return state


def random_states(rng, model, *shape):
    """States [*shape, nstate] near the default."""
    state = default_state(model)
    state = state + 0.002 * rng.normal(size=(*shape, state.size))
    state[..., 0] = rng.uniform(0, 2, shape)
    state[..., 1 + model.nq :] *= 100
    return state


def random_controls(rng, model, spec, *shape):
    """Controls [*shape, ncontrol] near the defaults, with equalities switched at random."""
    parts = [np.zeros((*shape, 0))]
    for bit in USER_BITS:
        if bit & spec:
            default = default_state(model, bit)
            noise = rng.normal(size=(*shape, default.size))
            if bit == int(STATE.mjSTATE_EQ_ACTIVE):
                parts.append(noise > 0)
            else:
                parts.append(default + noise * (0.02 if default.any() else 1))
    return np.concatenate(parts, axis=-1)


def diverging_inputs(nstep=5):
    """For the pendulum: rollouts 0 and 1 are healthy, and each other one fails in its own way."""
    state, control = np.tile([5.0, 0.3, 0.1, 0.2], (9, 1)), np.full((9, nstep, 2), 0.5)
    control[1, 1, 1] = np.inf  # clamped before MuJoCo looks at it
    state[2, 1] = np.nan
    state[3, 2] = 1e11
    state[4, 3] = np.nan  # an activation shows only in the acceleration
    control[5, 2, 0] = 9e9  # a legal control with an illegal acceleration
    control[6, -1, 0] = 9e9
    control[7, 1, 0] = np.inf
    control[8, 2, 1] = np.nan
    return state, control


def oracle(model, initial_state, control=None, **options):
    data = mujoco.MjData(model if isinstance(model, mujoco.MjModel) else model[0])
    return mujoco.rollout.rollout(model, data, initial_state, control, **options)


def assert_close(actual, expected, tolerance):
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def resting():
    """An equilibrium: a weightless free body, a ball joint on a spring, and a sprung tendon."""
    return mujoco.MjModel.from_xml_string("""
<mujoco>
  <option timestep="0.01" gravity="0 0 0"><flag contact="disable"/></option>
  <worldbody>
    <body><freejoint/><geom type="box" size=".1 .2 .3"/></body>
    <body><joint type="ball" stiffness="5"/><geom size=".1"/></body>
    <body><joint name="rail" type="slide"/><geom size=".1"/></body>
  </worldbody>
  <tendon><fixed stiffness="300"><joint joint="rail" coef="1"/></fixed></tendon>
</mujoco>""")
