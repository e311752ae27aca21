"""Policy gradient with kernel quadrature (Hayakawa and Morimura 2024)."""
