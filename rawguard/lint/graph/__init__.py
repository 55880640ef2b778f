"""One call graph for a project's C++ and Python, resolved as far as the rules ask."""
