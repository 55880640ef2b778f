"""The kinds of note that say what would outdate an answer.

A file's path is one too, for a change to that file.
"""

MENTIONS, DEFINES = "mentions ", "defines "  # With a word: a changed file mentions or defines it.
LAYOUT = "layout"  # A file comes or goes.
ANY_CHANGE = "any change"
