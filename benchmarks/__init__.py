"""Comparisons with other tools. Run them with: python -m benchmarks.run"""
