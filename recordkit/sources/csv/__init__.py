"""CSV files: find the table, survey every cell, then convert. docs/csv.md gives the rules."""
