"""Backtests, tuning and campaign read-outs."""
