"""`RewardModel`: the ledger in; predictions, step rewards and whom to pay out."""
