"""`profile`: does a training loop wait for its input, why, and what would help?"""
