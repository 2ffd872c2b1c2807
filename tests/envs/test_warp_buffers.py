"""The sizes of Warp's buffers, against what C MuJoCo needs. Nothing here runs Warp."""

import jax
import mujoco
import numpy as np
import pytest

from maqac import envs
from maqac_envs.mujoco.gymnasium_robot import gymnasium_model
from maqac_envs.physics.warp_buffers import size_buffers
from tests.probes import CHEETAH

FILES = ("ant", "half_cheetah", "hopper", "inverted_pendulum", "pusher_v5", "reacher")


def scene(bodies, rest=""):
    floor = '<geom name="floor" type="plane" size="9 9 1"/>'
    return mujoco.MjModel.from_xml_string(
        f"<mujoco><worldbody>{floor}{bodies}</worldbody>{rest}</mujoco>"
    )


def most_needed(model, starts, steps):
    """The most contacts and rows in flailing from random poses, many deep in the floor."""
    rng, data, most = np.random.default_rng(0), mujoco.MjData(model), np.zeros(2, int)
    for _ in range(starts):
        mujoco.mj_resetData(model, data)
        if starts > 1:
            mujoco.mj_integratePos(model, data.qpos, rng.uniform(-2, 2, model.nv), 1)
        for _ in range(steps):
            data.ctrl = rng.uniform(-1, 1, model.nu)
            mujoco.mj_step(model, data)
            most = np.maximum(most, [data.ncon, data.nefc])
    return most


@pytest.mark.parametrize("name", [*FILES, "walker2d", "walker2d_v5"])
def test_the_built_in_robots_fit_in_any_pose(name):
    model = gymnasium_model(f"{name}.xml")
    needed = most_needed(model, starts=100, steps=20)
    assert needed[1] > 0
    assert (needed <= size_buffers(model)).all()


def test_many_bodies_get_more_room_but_not_for_every_pair():
    box = '<body pos="{} 0 .1"><freejoint/><geom type="box" size=".1 .1 .1" condim="6"/></body>'
    model = scene("".join(box.format(x) for x in range(30)))
    needed, sizes = most_needed(model, starts=1, steps=20), size_buffers(model)
    assert needed.tolist() == [120, 1200]
    assert (needed <= sizes).all()
    assert (2 * needed >= sizes).all()


def test_pairs_equalities_and_friction_are_counted():
    ball = '<geom name="ball{}" size=".1" contype="0" conaffinity="0"/>'
    body = '<body name="{0}" pos="{0} 0 .09"><joint type="free" frictionloss="1"/>{1}</body>'
    pairs = "".join(f'<pair geom1="floor" geom2="ball{i}" condim="6"/>' for i in range(4))
    welds = "".join(f'<weld body1="{i}"/>' for i in range(4))
    model = scene(
        "".join(body.format(i, ball.format(i)) for i in range(4)),
        f"<contact>{pairs}</contact><equality>{welds}</equality>",
    )
    assert most_needed(model, starts=1, steps=1).tolist() == [4, 88]
    assert size_buffers(model) == (4, 96)


def test_the_rows_follow_the_contacts_unless_given():
    model = gymnasium_model("half_cheetah.xml")
    assert size_buffers(model, max_contacts=200) == (200, 816)
    assert size_buffers(model, 200, 50) == (200, 50)


@pytest.mark.parametrize("task", [CHEETAH, "mujoco-hopper"])
def test_other_engines_record_the_options_only_if_set_and_ignore_them(task):
    plain = envs.make(task, engine="c")
    assert not {"max_contacts", "max_constraints"} & set(plain.options)
    assert envs.make(task, engine="c", max_contacts=None).options == plain.options
    roomy = envs.make(task, engine="c", max_contacts=200)
    assert roomy.options == plain.options | {"max_contacts": 200}
    state, timestep = jax.eval_shape(roomy.reset, jax.random.key(0))
    assert "overflowed" not in timestep.metrics
    assert not any("overflowed" in str(path) for path, _ in jax.tree.leaves_with_path(state))


@pytest.mark.parametrize("options", [{"max_contacts": 0}, {"max_constraints": "many"}])
def test_a_bad_size_is_refused_on_any_engine(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be an integer"):
        envs.make(CHEETAH, engine="c", **options)
