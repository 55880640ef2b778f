"""The roles of the events in Python."""
