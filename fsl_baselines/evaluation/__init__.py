"""The evaluator, the 95% interval, and tables of results."""
