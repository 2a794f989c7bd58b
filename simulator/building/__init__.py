"""Runs the C toolchains, and keeps what they build."""
