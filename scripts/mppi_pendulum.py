"""Swing a pendulum up with MPPI. The planner and the whole episode are one jitted program."""

import argparse

import jax
import jax.numpy as jnp
import mujoco

from maqac.rollout import rollout

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--engine", default="auto")
args = parser.parse_args()

# The motor has 2 N m and gravity up to 4.9, so the pendulum has to swing to and fro.
model = mujoco.MjModel.from_xml_string("""
<mujoco>
  <option timestep="0.04"/>
  <worldbody>
    <body>
      <joint name="hinge" axis="0 1 0" damping="0.02"/>
      <geom size="0.05" pos="0 0 -0.5" mass="1"/>
    </body>
  </worldbody>
  <actuator><motor joint="hinge" gear="2" ctrlrange="-1 1"/></actuator>
</mujoco>
""")
SAMPLES, HORIZON, STEPS, NOISE, TEMPERATURE = 128, 30, 150, 0.6, 0.5


def act(carry, key):
    state, plan = carry  # [time, angle, speed] and [HORIZON, 1]
    plans = jnp.clip(plan + NOISE * jax.random.normal(key, (SAMPLES, HORIZON, 1)), -1, 1)
    futures, _ = rollout(model, state, plans, engine=args.engine)
    costs = (1 + jnp.cos(futures[..., 1]) + 0.01 * futures[..., 2] ** 2).sum(axis=1)
    plan = jnp.tensordot(jax.nn.softmax(-costs / TEMPERATURE), plans, axes=1)

    state = rollout(model, state, plan[0], engine=args.engine)[0][0, 0]
    return (state, jnp.roll(plan, -1, axis=0).at[-1].set(0)), state


@jax.jit
def episode(key):
    hanging = jnp.zeros(3), jnp.zeros((HORIZON, 1))
    return jax.lax.scan(act, hanging, jax.random.split(key, STEPS))[1]


for time, angle, _ in episode(jax.random.key(args.seed))[14::15]:
    print(f"{time:4.1f} s  {jnp.degrees(jnp.arccos(-jnp.cos(angle))):5.1f} degrees from upright")
