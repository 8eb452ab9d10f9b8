"""Every verb's options. Nothing here imports an engine, so --help stays quick."""
