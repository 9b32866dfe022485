"""Timing input pipelines."""
