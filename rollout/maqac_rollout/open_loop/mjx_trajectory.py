"""One rollout on MJX, with MuJoCo's way of diverging.

MuJoCo answers a bad position, velocity or acceleration by taking that step from the model's
default state instead, unless `autoreset` is disabled. It answers a bad control by taking the step
with all controls at zero. Either way that step's row is the last new one.
"""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from maqac_envs.branching import select
from maqac_envs.physics import mjx_step
from maqac_envs.physics.base import within_limits
from maqac_envs.physics.devices import default_device
from maqac_envs.physics.mjx_internals import mjx
from maqac_rollout.open_loop import state_layout
from maqac_rollout.open_loop.mjx_gradients import exact_derivatives, flat_where_flagged

Row = tuple[Array, Array]  # state [nstate], sensordata [nsensordata]


def trajectory(
    model: mjx.Model,
    eq_active: Array,  # [neq]: the defaults
    initial_state: Array,  # [nstate]
    control: Array,  # [nstep, ncontrol]
    warmstart: Array,  # [nv]
    control_spec: int,
) -> Row:
    """States [nstep, nstate] and sensor data [nstep, nsensordata]."""
    default = mjx.make_data(model, default_device(), impl="jax").replace(eq_active=eq_active)
    default_state = mjx.get_state(model, default, state_layout.FULLPHYSICS)
    default_inputs = mjx.get_state(model, default, state_layout.USER)
    controlled = np.array(state_layout.columns(model, control_spec, within=state_layout.USER), int)

    def advance(carry: Any, given: tuple[Array, Array]) -> tuple[Any, tuple[Row, Array]]:
        (row, warmstart, frozen), (control, is_spare) = carry, given
        # A frozen rollout idles on the default state, where the solver has an easy time.
        idle = frozen | is_spare
        start = select(
            idle,
            (default_state, jnp.zeros_like(warmstart), default_inputs),
            (row[0], warmstart, default_inputs.at[controlled].set(control)),
        )
        (stepped, warmstart), flags = _guarded_step(model, *start, idle)
        row = select(frozen & ~is_spare, row, stepped)
        return (row, warmstart, flags.any()), (row, flags[0])

    # One spare step at the end, from the default state, gives the row for a restart. A second
    # copy of the step, outside this loop, would double the compilation.
    nstep = len(control)
    given = jnp.pad(control, ((0, 1), (0, 0))), jnp.arange(nstep + 1) == nstep
    carry = (initial_state, jnp.zeros(model.nsensordata)), warmstart, jnp.array(False)
    # Reverse mode keeps each step's carry and recomputes the rest.
    _, (rows, unstable) = jax.lax.scan(jax.checkpoint(advance, prevent_cse=False), carry, given)

    restarts = not model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_AUTORESET)
    restarted = restarts & unstable.any() & (jnp.arange(nstep) >= unstable.argmax())
    state, sensordata = (jnp.where(restarted[:, None], x[-1], x[:-1]) for x in rows)
    return state, sensordata


@jax.jit  # so that MJX is traced once per structure, whatever the sizes and the control spec
def _step(
    model: mjx.Model, state: Array, warmstart: Array, inputs: Array, idle: Array
) -> tuple[tuple[Row, Array], Array]:
    """The next row and warm start, and the flags [unstable, bad control, idle]."""
    data = mjx.make_data(model, default_device(), impl="jax").replace(qacc_warmstart=warmstart)
    data = mjx.set_state(model, data, state, state_layout.FULLPHYSICS)
    data = mjx.set_state(model, data, inputs, state_layout.USER)
    bad_control = ~within_limits(_control_as_checked(model, data.ctrl))
    data = data.replace(ctrl=jnp.where(bad_control, 0, data.ctrl))
    bad_state = ~within_limits(data.qpos, data.qvel)

    with mjx_step.tracing(), exact_derivatives():
        data = mjx_step.forward(model, data)
        unstable = bad_state | ~within_limits(data.qacc)
        data = mjx_step.integrate(model, data)
    row = mjx.get_state(model, data, state_layout.FULLPHYSICS), data.sensordata
    return (row, data.qacc_warmstart), jnp.stack([unstable & ~idle, bad_control, idle])


_guarded_step = flat_where_flagged(_step)


def _control_as_checked(model: mjx.Model, ctrl: Array) -> Array:
    """MuJoCo looks at the controls after clamping them, and only if it uses them."""
    if model.opt.disableflags & mjx.DisableBit.ACTUATION:
        return jnp.zeros_like(ctrl)
    return mjx_step.clamped_control(model, ctrl)
