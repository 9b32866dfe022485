"""`recordkit demo`: the main jobs, on data that it generates."""
