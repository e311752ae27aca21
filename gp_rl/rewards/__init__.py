"""Calling the costly reward, and the ledger of what was paid for."""
