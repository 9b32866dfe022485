"""Files, on local disks and behind fsspec URLs."""
