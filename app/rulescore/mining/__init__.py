"""Models: frequent itemsets and the rules between them."""
