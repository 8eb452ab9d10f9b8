"""Read users' files into tables, and write rows to files."""
