"""Runs a program on an engine, and reads out its tensors and figures."""
