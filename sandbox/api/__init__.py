"""What users call. Each class is written once, async; the blocking faces drive those."""
