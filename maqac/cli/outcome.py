"""What `maqac train` prints at the end."""

import shlex

from maqac.runs.logging.progress import printing
from maqac.runs.logging.summaries import OVERFLOW, format_return, format_teams
from maqac.runs.plan import Plan
from maqac.runs.storage.position import Position, Record
from maqac.runs.training import TrainResult


@printing()
def print_outcome(result: TrainResult, plan: Plan, position: Position, own: list[str]) -> None:
    """`own` holds the flags that name the user's code, which `maqac eval` needs again."""
    folder, latest = shlex.quote(str(result.run_dir)), position.latest()
    if str(result.run_dir).startswith("-"):  # which would be taken for a flag
        folder = f"./{folder}"
    basis = f"mean of {plan.eval_episodes} episodes, after {result.steps:,} {plan.unit}"
    if plan.is_sweep:
        print(f"\nEvaluation returns ({basis})")
        width = max(len(str(cell)) for cell in plan.cells)
        for index, (cell, record) in enumerate(zip(plan.cells, latest, strict=True)):
            shown = record.get("failed") or format_return(record["eval_return"])
            if not record.get("failed") and (teams := format_teams([record])):
                shown += f" ({teams})"
            if "eval_completed" in record:
                shown += f", completed {record['eval_completed']:.1%}"
            print(f"  cell {index:<3} {cell!s:{width}}  {shown}")
    else:
        print(f"\nEvaluation return: {format_return(result.eval_return)} ({basis})")
        _print_scores(latest[0])
    if diverged := sum(record.get("diverged", 0) for record in position.records):
        print(f"Diverged:          {diverged:,} training episodes were cut short by the physics")
    if overflowed := sum(record.get("overflowed", 0) for record in position.records):
        print(f"Overflowed:        {overflowed:,} of those {OVERFLOW}")
    if plan.preset == "accelerator":  # which idles through all but the first of these
        spent = (position.seconds.get(name, 0) for name in ("training", "evaluation", "saving"))
        text = "{:,.1f} s training, {:,.1f} s waiting for evaluations, {:,.1f} s saving"
        print(f"Time:              {text.format(*spent)}")
    print(f"Run folder:        {result.run_dir}")
    print(f"Learning curve:    {result.run_dir / 'curve.png'}")
    following = ["report", folder] if plan.is_sweep else ["eval", folder, *map(shlex.quote, own)]
    print(f"Next:              maqac {' '.join(following)}", flush=True)


def _print_scores(record: Record) -> None:
    if teams := format_teams([record]):
        print(f"By team:           {teams}")
    if "eval_sparse_return" in record:
        print(f"Without shaping:   {format_return(record['eval_sparse_return'])}")
    if "eval_completed" in record:
        print(f"Completed:         {record['eval_completed']:.1%} of the cars' drives")
    if "eval_score" in record:
        print(f"Score:             {record['eval_score']:.3f}")
    elif "eval_success" in record:
        print(f"Success:           {record['eval_success']:.1%}")
    if "eval_win" in record:
        print(f"Episodes won:      {record['eval_win']:.1%}")
