"""Finds the functions of a C++ or Python file, and parses them one at a time.

Nothing here knows of CUDA's API.
"""
