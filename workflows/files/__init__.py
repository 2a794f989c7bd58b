"""Saves what a command writes, without losing what it reads."""
