"""Showing a dataset to a person."""
