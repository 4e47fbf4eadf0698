"""The holder's side of the operations in `base/rpc/operations.py`, a module a group."""
