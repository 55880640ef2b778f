"""Which files are checked, under which config and in which project, and the cache of their results."""
