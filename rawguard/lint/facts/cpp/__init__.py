"""The roles of the events in C++."""
