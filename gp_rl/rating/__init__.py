"""The page on which people rate and compare episodes, while training goes on behind it."""
