"""Job files and their scheduler."""
