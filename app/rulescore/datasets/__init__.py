"""Datasets: named purchases, loaded or read in place."""
