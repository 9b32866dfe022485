"""The trainer: one loop for all models, to prove the shards and to time the input."""
