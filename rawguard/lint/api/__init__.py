"""Tables that give a library's names their roles.

A new spelling is one row here, and screens follow from it.
"""
