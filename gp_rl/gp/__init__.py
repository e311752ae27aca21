"""Gaussian processes over steps and over episodes, and their fitting."""
