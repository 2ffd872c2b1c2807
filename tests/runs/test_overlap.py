"""A run's programs, on one thread or two, give what the pure trainer gives."""

import time
from pathlib import Path

import chex
import jax
import pytest

from maqac.runs.execution import drivers
from maqac.runs.execution.drivers import Overlapped
from maqac.runs.execution.programs import Programs
from maqac.runs.plan import make_plan
from maqac.runs.storage import checkpoints
from tests.probes import SMALL, Matching, small
from tests.trivial import Trivial


def programs_of(algorithm=None, *, seeds=1, kind=Overlapped, **settings):
    plan = make_plan(Matching(), algorithm or small(), seeds=seeds, overrides=SMALL | settings)
    return plan.trainer, kind(plan)


def raw(state):
    return state.replace(key=jax.random.key_data(state.key))


@pytest.mark.parametrize(("cores", "kind"), [(1, Programs), (2, Overlapped)])
def test_the_halves_overlap_only_if_each_has_a_core(cores, kind, monkeypatch):
    monkeypatch.setattr(drivers, "usable_cores", lambda: cores)
    assert type(drivers.make_programs(make_plan(Matching(), small(), overrides=SMALL))) is kind


@pytest.mark.parametrize(
    ("algorithm", "seeds", "settings"), [(small(), 1, {}), (Trivial(), 2, {"history": 2})]
)
@pytest.mark.parametrize("kind", [Overlapped, Programs])
def test_the_state_and_the_metrics_are_the_pure_trainers(algorithm, seeds, settings, kind):
    trainer, programs = programs_of(algorithm, seeds=seeds, kind=kind, **settings)
    state, metrics = programs.advance(programs.start(None), 7)
    state = programs.by_cell(raw(state))
    for seed in range(seeds):
        expected, reported = trainer.run(trainer.init(jax.random.key(seed)), 7)
        found = jax.tree.map(lambda x, at=seed: x[at], (state, metrics))
        chex.assert_trees_all_close(found, (raw(expected), reported), atol=1e-4)


def test_no_bit_depends_on_the_chunks_or_on_which_thread_is_slower(monkeypatch):
    _, programs = programs_of()
    start, call, ends = programs.start(None), programs._call, []
    for slower, chunks in [("learn", [6]), ("collect", [1, 5])]:

        def delayed(name, *arguments, slower=slower):
            time.sleep(0.02 * (name == slower))
            return call(name, *arguments)

        monkeypatch.setattr(programs, "_call", delayed)
        state = jax.tree.map(lambda x: x.copy(), start)
        for iterations in chunks:
            state, _ = programs.advance(state, iterations)
        ends.append(raw(state).replace(ended=None))
    chex.assert_trees_all_equal(*ends)


@pytest.mark.slow
def test_it_runs_under_x64_although_that_setting_belongs_to_one_thread():
    with jax.enable_x64():
        _, programs = programs_of(small(rate_half_life=10.0, actor_average=2))
        state, _ = programs.advance(programs.start(None), 2)
    assert state.learner.updates == 2 * SMALL["updates_per_step"]


def test_collecting_is_compiled_once_for_a_first_state_and_for_a_restored_one(compilations):
    _, programs = programs_of(Trivial())
    state = programs.start(None)
    checkpoints.save(Path(), 0, state, {})
    programs.advance(state, 2)
    programs.wait()
    _, programs = programs_of(Trivial())
    programs.advance(programs.start(checkpoints.latest(Path())), 2)
    programs.wait()
    names = [x["fun_name"] for x in compilations]
    assert (names.count("jit(opened)"), names.count("jit(learn)")) == (2, 2)
    assert names.count("jit(lifted)") == 4 + 3  # the first state is not made again
