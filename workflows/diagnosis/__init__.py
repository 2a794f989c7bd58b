"""Explains a wrong output."""
