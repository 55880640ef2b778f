"""Reading C++ and Python: text, trees, scopes and names. Nothing here knows of a rule."""
