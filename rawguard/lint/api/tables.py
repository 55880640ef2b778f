"""Lets a long table of API names be written as prose, not one quoted name to a line."""


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())
