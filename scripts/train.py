"""Train MASAC on the two-agent HalfCheetah with the pure functions. Copy it and change it."""

import argparse

import jax

import maqac

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--rounds", type=int, default=10, help="evaluations")
parser.add_argument("--iterations", type=int, default=2000, help="steps of all envs per round")
args = parser.parse_args()

env = maqac.envs.make("mamujoco-halfcheetah-2x3")
trainer = maqac.Trainer(env, maqac.MASAC(), ramp_steps=400_000)  # as `maqac train` has it
train_key, eval_key = jax.random.split(jax.random.key(args.seed))

run = jax.jit(trainer.run, donate_argnums=0)  # donation updates the replay in place
evaluate = jax.jit(lambda policy: maqac.rollout.evaluate(eval_key, env, policy, episodes=10))

state = trainer.init(train_key)
steps = trainer.warmup_steps
for _ in range(args.rounds):
    state, metrics = run(state, args.iterations)
    steps += args.iterations * trainer.num_envs
    score = evaluate(trainer.policy(state)).returns.mean()
    print(f"{steps:>9,} steps  return {score:7.1f}  critic loss {metrics['critic_loss']:.2f}")
