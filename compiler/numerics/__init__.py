"""Samples that exercise a graph, and how far rounding may move its answers."""
