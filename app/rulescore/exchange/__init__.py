"""Rules to and from other tools."""
