"""Train several seeds as one program: `train.py` with vmap added. Copy it and change it."""

import argparse

import jax

import maqac

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=4)
parser.add_argument("--rounds", type=int, default=5, help="evaluations")
parser.add_argument("--iterations", type=int, default=1000, help="steps of all envs per round")
args = parser.parse_args()

env = maqac.envs.make("mamujoco-halfcheetah-2x3")
trainer = maqac.Trainer(env, maqac.MASAC(), ramp_steps=400_000)  # as `maqac train` has it
train_key, eval_key = jax.random.split(jax.random.key(0))

run = jax.jit(jax.vmap(trainer.run, in_axes=(0, None)), donate_argnums=0)
evaluate = jax.jit(jax.vmap(lambda s: maqac.rollout.evaluate(eval_key, env, trainer.policy(s))))

states = jax.vmap(trainer.init)(jax.random.split(train_key, args.seeds))
steps = trainer.warmup_steps
for _ in range(args.rounds):
    states, _ = run(states, args.iterations)
    steps += args.iterations * trainer.num_envs
    scores = evaluate(states).returns.mean(axis=1)  # [seeds, episodes] to [seeds]
    print(f"{steps:>9,} steps  returns", *(f"{score:7.1f}" for score in scores))
