"""Writes .memviz logs from inside a running program. docs/log-format.md describes the bytes."""
