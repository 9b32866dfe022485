"""Checking stored datasets."""
