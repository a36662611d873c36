"""Hadoop on top of replicad, and beside it."""
