"""Turns one file into its functions and their events, as plain data."""
