"""What to suggest for the name of a setting that does not exist."""

from collections.abc import Callable, Collection

from kerasrl.errors import nearest

# Our setting, with any value that it needs, and its names in Stable-Baselines3, Baselines,
# keras-rl, CleanRL and the recipes. Of two with the same name, the first that the agent has counts.
_OTHER_NAMES = {
    "adam_epsilon": "adam_eps",
    "clip": "clip_range cliprange clip_coef",
    "double_q": "enable_double_dqn double_dqn double",
    "dueling": "enable_dueling_network",
    "entropy_coef": "ent_coef",
    "env": "env_name env_id game",
    "episodes": "eval_episodes n_eval_episodes nb_episodes",
    "epochs": "n_epochs noptepochs update_epochs",
    "eval_episodes": "n_eval_episodes",
    "eval_epsilon": "eval_eps value_test",
    "exploration": "epsilon eps initial_eps end_eps eps_decay_period exploration_fraction "
    "exploration_initial_eps exploration_final_eps start_e end_e",
    "frame_stack": "frame_history_len window_length n_stack",
    "gae_lambda": "lam",
    "gamma": "discount discount_factor",
    "head categorical": "c51",
    "head quantile": "qrdqn qr_dqn",
    "hidden": "hidden_size net_arch",
    "learning_freq": "train_freq train_interval train_frequency",
    "learning_starts": "nb_steps_warmup start_timesteps",
    "lr": "learning_rate",
    "max_episode_steps": "nb_max_episode_steps",
    "max_grad_norm": "norm_clip grad_norm_clipping",
    "minibatches": "batch_size nminibatches num_minibatches",
    "multi_step": "n_steps",
    "nb_atoms": "n_atoms num_atoms n_quantiles num_quantiles",
    "noisy": "noisy_layers",
    "num_envs": "n_envs num_processes nenvs",
    "num_steps": "nb_steps total_timesteps num_timesteps timesteps steps t_max",
    "prioritized": "per prioritized_replay",
    "prioritized_alpha": "prioritized_replay_alpha",
    "prioritized_beta0": "prioritized_replay_beta0",
    "prioritized_eps": "prioritized_replay_eps",
    "replay_buffer_size": "buffer_size memory_capacity",
    "rmsprop_epsilon": "rms_prop_eps",
    "rollout_steps": "n_steps n_step nsteps",
    "save_dir": "tensorboard_log checkpoint_path log_dir logdir outdir",
    "save_freq": "checkpoint_freq",
    "standardize_advantages": "normalize_advantage",
    "target_tau": "tau polyak",
    "target_update_freq": "target_update_interval target_network_update_freq target_model_update "
    "target_network_frequency",
    "torso": "q_func network",
    "use_lstm": "recurrent lstm",
    "value_coef": "vf_coef",
}
_UNITS = {
    "minibatches": " It is their number: a rollout's steps divided by the size of one.",
    "exploration": " It is a schedule of epsilon, as in 0:1,10%:0.05.",
}
# Settings are made of the same few words, so names with unrelated meanings are often 80% alike.
_CUTOFF = 0.87


def suggestion_for(name: str, known: Collection[str], spell: Callable[[str], str] = str) -> str:
    """Returns a sentence that names the counterpart of `name` among `known`, or nothing."""
    counterparts = [
        ours
        for ours, theirs in _OTHER_NAMES.items()
        if name in theirs.split() and ours.split()[0] in known
    ]
    match = counterparts[0] if counterparts else nearest(name, known, _CUTOFF)
    return f" Did you mean {spell(match)}?{_UNITS.get(match, '')}" if match else ""
