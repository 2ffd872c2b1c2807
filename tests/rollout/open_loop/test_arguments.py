"""What is refused, and the sizes at the edge. All of it is settled before an engine runs."""

import jax
import mujoco
import numpy as np
import pytest

from maqac_rollout.open_loop import Rollout, rollout, state_layout
from tests.rollout.open_loop import models
from tests.rollout.open_loop.models import assert_close, oracle, pendulum

MODEL = pendulum()
DATA = mujoco.MjData(MODEL)
STATE = np.array([0.0, 0.3, 0.1, 0.2])


@pytest.mark.parametrize("engine", ["c", "mjx"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"control_spec": mujoco.mjtState.mjSTATE_QPOS}, "control_spec .* mjSTATE_USER"),
        ({"control_spec": -1}, "control_spec .* mjSTATE_USER"),
        ({"control_spec": "ctrl"}, "control_spec must be an integer"),
        *[({"nstep": bad}, "nstep must be an integer") for bad in (-1, 1.5, True, "3")],
        *[({"chunk_size": bad}, "chunk_size must be an integer") for bad in (-1, 0, 2.0, False)],
        ({"initial_state": None}, "initial_state must be a numeric"),
        ({"initial_state": [[0.0] * 4, [0.0]]}, "initial_state must be a numeric"),
        ({"control": "string"}, "control must be a numeric"),
        ({"control": np.zeros(2, complex)}, "control must be a numeric"),
        ({"initial_warmstart": {}}, "initial_warmstart must be a numeric"),
        ({"initial_state": np.zeros((1, 1, 4))}, "initial_state can have at most 2"),
        ({"control": np.zeros((1, 1, 1, 2))}, "control can have at most 3"),
        ({"initial_warmstart": np.zeros((1, 1, 1))}, "initial_warmstart can have at most 2"),
        ({"initial_state": np.zeros(3)}, "dimension of initial_state must be 4"),
        ({"control": np.zeros((5, 1))}, "dimension of control must be 2"),
        ({"initial_warmstart": np.zeros(2)}, "dimension of initial_warmstart must be 1"),
        (
            {"initial_state": np.zeros((2, 4)), "control": np.zeros((3, 1, 2))},
            "nbatch: initial_state has 2 but control has 3",
        ),
        (
            {"initial_warmstart": np.zeros((2, 1)), "model": [MODEL] * 3},
            "nbatch: initial_warmstart has 2 but model has 3",
        ),
        ({"control": np.zeros((3, 2)), "nstep": 1}, "nstep is 1 but control has 3"),
        ({"control": np.zeros((3, 2)), "nstep": 0}, "nstep is 0 but control has 3"),
        ({"model": [MODEL, models.puck()]}, r"not compatible: model\[1\] has nq=2"),
        ({"model": []}, "model is an empty"),
        ({"model": "scene.xml"}, "model must be an MjModel.* not str"),
        ({"nstep": 10**12}, "nstep must be at most"),
        ({"initial_state": np.broadcast_to(STATE, (10**6, 4)), "nstep": 10**9}, "GB are free"),
        ({"skip_checks": True}, "needs nstep"),
        ({"engine": "mxj"}, "unknown engine 'mxj'; did you mean 'mjx'"),
    ],
)
def test_a_mistake_is_named(arguments, message, engine):
    with pytest.raises(ValueError, match=message) as error:
        rollout(**{"model": MODEL, "initial_state": STATE, "engine": engine} | arguments)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("rest", [(), (STATE,), (STATE, np.zeros(2))])
@pytest.mark.parametrize("data", [DATA, [DATA, DATA]])
def test_mjdata_out_of_habit(data, rest):
    with pytest.raises(ValueError, match="no MjData: drop it"):
        rollout(MODEL, data, *rest)
    with pytest.raises(ValueError, match="no MjData: drop it"):
        Rollout(MODEL).rollout(data, *rest)
    with pytest.raises(ValueError, match="no MjData: drop it"):
        Rollout(MODEL).rollout(MODEL, data, *rest)


def test_a_bad_thread_count_is_named():
    with pytest.raises(ValueError, match="nthread must be an integer"):
        Rollout(MODEL, nthread=-1)
    with pytest.raises(ValueError, match="nthread must be at most 1,024"):
        Rollout(MODEL, nthread=10**6)


@pytest.mark.parametrize("chunk_size", [None, 1])
def test_models_with_arenas_of_different_sizes_are_refused(chunk_size):
    xml = '<mujoco><size memory="{}"/></mujoco>'
    unequal = [mujoco.MjModel.from_xml_string(xml.format(size)) for size in ("1M", "2M")]
    with pytest.raises(ValueError, match="not compatible"):
        rollout(unequal, 0.0, chunk_size=chunk_size, engine="c")


@pytest.mark.parametrize("engine", ["c", "mjx"])
@pytest.mark.parametrize(
    "arguments",
    [
        {"initial_state": np.zeros((3, 4)), "nstep": 0},
        {"initial_state": STATE, "control": np.zeros(2), "nstep": 0},
        {"initial_state": STATE, "control": np.zeros((3, 0, 2))},
        {"initial_state": np.zeros((0, 4)), "nstep": 2},
    ],
)
def test_no_steps_or_no_rollouts_give_empty_results(arguments, engine):
    assert_close(rollout(MODEL, **arguments, engine=engine), oracle(MODEL, **arguments), 0)


def test_lists_integers_and_enums_are_accepted():
    spec = mujoco.mjtState.mjSTATE_QFRC_APPLIED
    expected = oracle(MODEL, np.array([0.0, 1, 0, 0]), 2.0, control_spec=int(spec), nstep=3)

    def run(angle):
        return rollout(MODEL, [0, angle, 0, 0], 2, control_spec=spec, nstep=np.int64(3))

    assert_close(run(1), expected, 1e-7)
    assert_close(jax.jit(run)(1), expected, 1e-7)


def test_skip_checks_gives_the_same_result(rng):
    state, control = models.random_states(rng, MODEL, 3), rng.normal(size=(3, 5, 2))
    actual = rollout(MODEL, state, control, nstep=5, skip_checks=True)
    assert_close(actual, rollout(MODEL, state, control), 0)


def test_the_layout_is_that_of_mujoco():
    for model in (models.scene(), pendulum(motor='delay=".02" nsample="3"')):
        for spec in (1 << i for i in range(int(mujoco.mjtState.mjNSTATE))):
            assert state_layout.size(model, spec) == mujoco.mj_stateSize(model, spec)
