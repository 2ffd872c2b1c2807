"""Tiny runs of each kind of learner. As a script, it starts each twice and kills it each time."""

import os
import random
import signal
import threading
import time

from maqac.runs import training
from tests.probes import Matching, Recall, Uneven

STEPS, EVERY = 384, 64
_TINY = {"actor_width": 4, "critic_width": 4, "actor_depth": 1, "critic_depth": 1, "num_envs": 4}
_REPLAY = {"batch_size": 4, "updates_per_step": 1, "replay_size": 128, "warmup_steps": 48}
_MEMORY = {"memory": "gru", "memory_width": 4, "burn_in": 1, "sequence_length": 2}
LEARNERS = {
    "off-policy": (Matching(), "masac", _REPLAY),
    "recurrent": (Recall(), "masac", _REPLAY | _MEMORY),
    "on-policy": (Uneven(), "mappo", {"rollout_steps": 4}),
}


def train(name, out, callback=None):
    env, algorithm, settings = LEARNERS[name]
    options = {"steps": STEPS, "eval_every": EVERY, "eval_episodes": 1, "callback": callback}
    training.train(
        env, algorithm, out=out, resume=True, progress=False, **options | _TINY | settings
    )


def train_until_killed(name, step, share):
    """The kill comes after `step`, by this `share` of the time between two evaluations."""
    times = []

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def watch(record):
        times.append(time.monotonic())
        if record["step"] == step:
            threading.Timer(share * (times[-1] - times[-2]), die).start()
        elif record["step"] > step:
            die()

    train(name, name, watch)


if __name__ == "__main__":
    rng = random.Random(0)
    for name in LEARNERS:
        for step in (2 * EVERY, 4 * EVERY):
            share = rng.random()
            if not (child := os.fork()):  # which saves the imports; JAX has not started yet
                train_until_killed(name, step, share)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
