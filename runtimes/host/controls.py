"""The name by which the mirror imports its pause."""

from fumehood.runtimes.adapter import SYNC_SECONDS as SYNC_SECONDS
