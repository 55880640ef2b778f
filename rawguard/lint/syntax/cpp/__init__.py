"""The front end for C, C++, CUDA and HIP.

A third of real CUDA files hold something that tree-sitter cannot parse, and one error can swallow
the rest of a file. So `lexing`, `directives` and `outline` find the functions by their brackets
alone, and `tree` parses one body at a time. Every offset is the source's.
"""
