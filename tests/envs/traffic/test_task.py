"""What traffic, and any other env, brings to a run: held-out scores, reports and a picture."""

import dataclasses
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from maqac import envs, rollout
from maqac.cli import main
from maqac.runs.held_out import HeldOut
from tests.probes import Matching

FIRST, SECOND = (envs.synthetic_recording(seed, seconds=8) for seed in (1, 2))


def cut_and_renamed(recording):
    """The start of one car's drive, under other names and at another time."""
    car = recording.tracks[0]
    start = {name: getattr(car, name)[:30] for name in ("position", "velocity", "heading")}
    car = dataclasses.replace(car, id=99, first_frame=500, **start)
    return dataclasses.replace(recording, name="other", location="other", tracks=(car,))


def test_held_out_drives_that_are_trained_on_are_found_by_their_content():
    envs.write_recording(FIRST, "copy.csv")
    part = cut_and_renamed(FIRST)
    for trained, held_out in [(FIRST, "copy.csv"), (FIRST, [SECOND, part]), (part, FIRST)]:
        env = envs.make("traffic", recordings=trained)
        with pytest.raises(ValueError, match="hold out recordings that training does not see"):
            HeldOut(env, held_out)
        HeldOut(env, held_out, None)  # a run that began so still resumes
    env = envs.make("traffic", recordings=SECOND)
    for earlier in ("copy.csv", {"recordings": ["gone.csv", "copy.csv"]}):
        with pytest.raises(ValueError, match="is held out, but is also trained on"):
            HeldOut(env, FIRST, [None, earlier])
    HeldOut(env, dataclasses.replace(FIRST, name=SECOND.name, rows=SECOND.rows))


def test_impossible_counts_are_refused_at_once():
    env, key = envs.make("traffic", recordings=FIRST), jax.random.key(0)
    for call, message in [
        (lambda: rollout.generate_expert_data(range(10**30)), "limit of 100,000"),
        (lambda: rollout.evaluate_driving(key, env, "idm", episodes=10**9), "play fewer"),
        (lambda: rollout.evaluate_each_car(key, env, lambda *_: 0, agents=10**9), "agents"),
        (lambda: envs.make("traffic", max_acceleration=1e300), "max_acceleration"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


class Graded(Matching, envs.Scorable, envs.Drawable):
    step_seconds, eval_episodes = 0.5, 3

    def score_episodes(self, key, env, actor, *, episodes, baselines):
        return envs.Report({"grade": episodes}, f"Grade: {episodes}")

    def held_out_test(self, env, data, trained_on):
        def metrics(key, actor):
            obs = env.reset(key)[1].obs
            _, action = actor.act(actor.start(obs), key, obs)
            return {"actions": jnp.float32(action.size)}

        return envs.HeldOutTest(data, metrics)

    def painter(self, states, size):
        assert len(jax.tree.leaves(states)[0]) == 2
        return lambda row: np.full((size, size, 3), 200 * row, np.uint8)


@pytest.mark.slow
def test_any_env_can_bring_its_scores_and_its_picture(capsys):
    env = f"--env {__name__}:Graded"
    flags = "--held-out exam --steps 8 --num-envs 2 --out run"
    assert main(f"train {env} --algo tests.trivial:Trivial {flags}".split()) == 0
    assert json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])["eval_actions"] == 2
    own = f"run {env} --algo tests.trivial:Trivial"
    assert main(f"eval {own}".split()) == 0 and "Grade: 3" in capsys.readouterr().out
    assert main(f"render {own} --seconds 1 --size 16".split()) == 0
    with Image.open("run/policy.gif") as gif:
        gif.seek(1)
        assert (np.asarray(gif.convert("RGB")) == 200).all()
