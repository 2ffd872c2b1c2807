"""The headings under which `maqac train --help` lists the built-in settings."""

OTHER = "other settings"

SETTINGS = {
    "settings for collecting experience": (
        *("num_envs", "stagger_episodes", "ramp_steps"),
        *("normalize_observations", "normalize_rewards"),
    ),
    "settings for the replay buffer, which mappo and ippo do not have": (
        *("updates_per_step", "batch_size", "n_step", "replay_size", "warmup_steps"),
    ),
    "settings for optimisation": (
        *("gamma", "actor_lr", "critic_lr", "rate_half_life", "max_grad_norm", "tau"),
        *("actor_delay", "critic_warmup", "actor_average", "precision"),
    ),
    "settings for the networks": (
        *("network", "actor_width", "actor_depth", "actor_layer_norm", "share_actor", "agent_id"),
        *("entity_width", "encoder_width"),
    ),
    "settings for critics and values": (
        *("value_per", "critic_width", "critic_depth", "critic_layer_norm", "twin_critic"),
        *("critic_action", "critic_sees_agent_state", "critic_bins", "value_limit", "mixer_width"),
    ),
    "settings for remembering earlier steps": (
        *("history", "memory", "memory_width", "burn_in", "sequence_length"),
    ),
    "settings for exploration and action noise": (
        *("temperature_lr", "initial_temperature", "target_entropy_per_dim"),
        *("target_entropy_fraction", "exploration_noise", "target_noise", "target_noise_clip"),
        *("final_epsilon", "epsilon_updates"),
    ),
    "settings for PPO": (
        *("rollout_steps", "epochs", "minibatches", "gae_lambda", "clip", "entropy_weight"),
        "normalize_values",
    ),
    "settings for GAIL": (
        *("discriminator_lr", "discriminator_width", "gradient_penalty", "penalty_weight"),
    ),
}

HEADINGS = (*SETTINGS, OTHER)


def heading_of(setting: str) -> str:
    return next((heading for heading, names in SETTINGS.items() if setting in names), OTHER)
