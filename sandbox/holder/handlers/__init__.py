"""The holder's side of the operations in `base/rpc/operations.py`, one module for each group."""
