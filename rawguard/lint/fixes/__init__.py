"""Writing fixes, and applying them to files."""
