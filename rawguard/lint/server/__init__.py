"""The language server. `checks` runs the linter, `translation` words the results, and `handlers` listens."""
