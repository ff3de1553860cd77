"""All that runs inside the recorded program. Internal: use the names in `memviz`."""
