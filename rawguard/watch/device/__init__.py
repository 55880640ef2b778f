"""The device group: contexts, forks and launches, and one GPU shown as two."""
