"""PyTorch's memory snapshots as events, for the snapshot reader and the collector alike."""
