"""A generated grocery store, and the whole job run on it."""
