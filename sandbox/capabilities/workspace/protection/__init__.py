"""Which paths the host would run unasked, and which versions of them are harmless."""
