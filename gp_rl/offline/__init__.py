"""Choosing which logged episodes to score, and predicting the rest."""
