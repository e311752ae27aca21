"""The policy, the critic and their losses."""
