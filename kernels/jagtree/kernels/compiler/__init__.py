"""Compiles a pipeline into a plan of fused steps, and runs it."""
