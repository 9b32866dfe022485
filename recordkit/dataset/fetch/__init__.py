"""The ways to get the frames of stored rows."""
