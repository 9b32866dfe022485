"""Conversion: plan which rows go where, write each shard, then commit."""
