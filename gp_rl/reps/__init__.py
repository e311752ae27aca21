"""Relative entropy policy search with kernel embeddings (Chen, Poupart and Geng 2016)."""
