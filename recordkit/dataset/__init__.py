"""What is stored: opening a dataset, its splits and shards, and reading their frames."""
