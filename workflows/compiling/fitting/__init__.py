"""Fits models into their limits and their board's memories, building them only where their size is in doubt."""
