"""Recover a cart's mass from one trajectory, by gradient descent through MJX."""

import argparse

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import optax
from mujoco import mjx

from maqac.rollout import rollout

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--mass", type=float, default=2.5, help="the true mass in kg; the guess is 1")
args = parser.parse_args()

CART = """
<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <body>
      <joint name="rail" type="slide" axis="1 0 0" damping="2"/>
      <geom type="box" size="0.1 0.1 0.1" mass="{mass}"/>
    </body>
  </worldbody>
  <actuator><motor joint="rail"/></actuator>
  <sensor><jointpos joint="rail"/></sensor>
</mujoco>
"""
at_rest = np.zeros(3)  # [time, position, speed]
force = 10 * np.cos(np.linspace(0, 4 * np.pi, 100))[:, None]

# The recording: C MuJoCo with the true mass, and a sensor with a millimetre of noise.
truth = mujoco.MjModel.from_xml_string(CART.format(mass=args.mass))
_, measured = rollout(truth, at_rest, force, engine="c")
measured += 1e-3 * jax.random.normal(jax.random.key(0), measured.shape)

guess = mjx.put_model(mujoco.MjModel.from_xml_string(CART.format(mass=1)))
optimizer = optax.adam(0.1, b1=0.7)


def loss(log_mass):
    model = guess.replace(body_mass=guess.body_mass.at[1].set(jnp.exp(log_mass)))
    _, predicted = rollout(model, at_rest, force)
    return jnp.mean((predicted - measured) ** 2)


@jax.jit
def descend(log_mass, memory):
    value, gradient = jax.value_and_grad(loss)(log_mass)
    update, memory = optimizer.update(gradient, memory)
    return log_mass + update, memory, value


log_mass = jnp.zeros(())
memory = optimizer.init(log_mass)
for step in range(1, 201):
    log_mass, memory, value = descend(log_mass, memory)
    if step in (1, 5, 10, 20, 50, 100, 200):
        print(f"step {step:3}  error {1e3 * value**0.5:5.1f} mm  mass {jnp.exp(log_mass):.3f} kg")
