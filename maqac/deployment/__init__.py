"""A trained policy outside the training loop: in another library's env, or in a file."""
