"""Gaussian processes over single steps, and their fitting."""
