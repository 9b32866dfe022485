"""The orders in which an epoch can visit a split."""
