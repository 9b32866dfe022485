"""Whether two schemas agree, and how to turn records of one into records of the other."""
