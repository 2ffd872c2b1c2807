"""All that is pure: the trainer, its loop, policies, normalisation and sharding."""
