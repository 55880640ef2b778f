"""Finds the files and projects to check, runs the rules on them, and keeps the results between runs."""
