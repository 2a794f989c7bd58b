"""From an optimised graph to a program: each region's backend, its kernel and its call."""
