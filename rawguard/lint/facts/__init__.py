"""Gives each event the roles that the tables have for it."""
