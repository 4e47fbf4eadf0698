"""What users call. Each class is written once, async; the blocking classes drive those."""
