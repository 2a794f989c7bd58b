"""Decides whether a run is right, and explains one that is not."""
