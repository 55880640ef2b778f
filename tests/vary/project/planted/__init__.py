"""Kernels with one planted fault each, beside their sound twins. A comment names the fault at its line."""
