"""Scorings: each customer's best rules, and their way onto the customer record."""
