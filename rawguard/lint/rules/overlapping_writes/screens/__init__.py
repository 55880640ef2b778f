"""Pick the writes that are worth a parse: those whose operands may be one array, or a spread one.

The screens read code without comments, and err towards yes. They only skip work.
"""
