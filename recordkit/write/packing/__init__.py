"""`pack`: records of one length, filled with whole examples."""
