"""A serving process from start to exit, and the supervisor of several."""
