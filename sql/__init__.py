"""The SQL steps, one statement a file."""
