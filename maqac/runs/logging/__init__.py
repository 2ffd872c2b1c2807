"""What a run shows: progress, summaries, curves and TensorBoard."""
