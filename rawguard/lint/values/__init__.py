"""Turns a function's tree into events that hold terms, and answers what a term is."""
