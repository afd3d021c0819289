"""Array operations, threads, memory, files and text, with nothing specific to regression."""
