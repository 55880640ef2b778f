"""The facts of a C++ file."""
