"""The facts of a Python file."""
