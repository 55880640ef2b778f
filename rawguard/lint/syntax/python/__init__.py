"""The front end for Python of any version: a tree-sitter tree, scopes, and what names refer to."""
