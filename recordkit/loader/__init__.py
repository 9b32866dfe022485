"""In what order records come, and for whom."""
