"""The tools as an extension of synaps."""
