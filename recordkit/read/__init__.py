"""Reading datasets into NumPy: shards, splits, and batches in a reproducible order."""
