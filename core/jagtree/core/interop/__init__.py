"""Conversions to and from the types of other libraries, each imported on first use."""
