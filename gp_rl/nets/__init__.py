"""Small networks, their descent, and its NumPy fast path."""
