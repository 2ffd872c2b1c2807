"""Tune MASAC with Optuna, and stop the trials that fall behind. Copy it and change it.

It needs `pip install optuna`. Every trial writes a run folder, and a pruned one can be resumed.
"""

import argparse
from pathlib import Path

import optuna

import maqac

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="mujoco-inverted-pendulum")
parser.add_argument("--trials", type=int, default=12)
parser.add_argument("--startup-trials", type=int, default=3, help="the first, which are not pruned")
parser.add_argument("--steps", type=int, default=20_000, help="of a trial that is not pruned")
parser.add_argument("--evaluations", type=int, default=5, help="chances to prune a trial")
parser.add_argument("--seed", type=int, default=0, help="of Optuna's sampler and of every run")
parser.add_argument("--out", type=Path, default=Path("tuning"), help="holds the run folders")
args = parser.parse_args()
eval_every = max(args.steps // args.evaluations, 1)


def objective(trial: optuna.Trial) -> float:
    def report(line: dict) -> None:
        trial.report(line["eval_return"], line["step"])
        if trial.should_prune():
            raise maqac.StopTraining

    result = maqac.train(
        args.env,
        "masac",
        actor_lr=trial.suggest_float("actor_lr", 1e-5, 1e-2, log=True),
        critic_lr=trial.suggest_float("critic_lr", 1e-5, 1e-2, log=True),
        steps=args.steps,
        eval_every=eval_every,
        seed=args.seed,
        out=args.out / f"trial_{trial.number}",
        callback=report,
        progress=False,
    )
    print(f"trial {trial.number}: {result.eval_return:.2f} after {result.steps:,} steps")
    if result.stopped:
        raise optuna.TrialPruned
    return result.eval_return


study = optuna.create_study(
    direction="maximize",
    sampler=optuna.samplers.TPESampler(seed=args.seed),
    # A run's first evaluation comes before any update, so it says nothing about the settings.
    pruner=optuna.pruners.MedianPruner(args.startup_trials, n_warmup_steps=eval_every),
)
study.optimize(objective, n_trials=args.trials, catch=FloatingPointError)  # a trial may diverge

pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
print(f"Pruned {len(pruned)} of {len(study.trials)} trials")
print(f"Best: {study.best_value:.2f} with {study.best_params}")
print(f"Next: maqac eval {args.out / f'trial_{study.best_trial.number}'}")
