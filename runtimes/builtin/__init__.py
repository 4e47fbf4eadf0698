"""The runtime that needs nothing else installed."""
