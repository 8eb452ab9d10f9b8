"""Engines, the runner that executes every statement, and the record of runs."""
