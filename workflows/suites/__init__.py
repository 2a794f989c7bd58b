"""Regression suites: many models, boards and options, against budgets and against the figures last recorded."""
