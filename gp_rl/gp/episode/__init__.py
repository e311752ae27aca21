"""`EpisodeGP`: its terms, features, priors and solver."""
