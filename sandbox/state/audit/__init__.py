"""The audit log: what each sandbox was, did and was refused, in a hash chain."""
