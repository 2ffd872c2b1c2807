"""The impure side of training: clocks, files and printing."""
