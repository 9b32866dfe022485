"""Checks of the written records, which need not know the layout of the input."""
