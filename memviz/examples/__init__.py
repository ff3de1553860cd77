"""The program that `memviz demo` records, and a recording of it for machines without CuPy."""
