"""The run folder: config, policy, metrics and plots."""
