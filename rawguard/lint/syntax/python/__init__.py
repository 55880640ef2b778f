"""The front end for Python of any version.

`outline` finds the outermost functions by their indentation, so that a syntax error costs one of them
and most are never parsed. `file` parses one function at a time, or the code outside them all.
"""
