"""Checks that a user runs on a machine or a policy."""

FOLDER_PREFIX = "fumehood-verify-"  # of the temporary folder that holds the workspace of `verify`
