"""Shuffling a source that is slow to seek in, by way of sorted files."""
