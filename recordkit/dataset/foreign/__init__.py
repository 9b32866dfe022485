"""TFRecords that recordkit did not write."""
