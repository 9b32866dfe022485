"""Image codecs, and resizing."""
