"""`map`: a function of the user's makes the records to store from those of the source."""
