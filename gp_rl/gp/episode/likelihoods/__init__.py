"""How scores come from an episode's latent value."""
