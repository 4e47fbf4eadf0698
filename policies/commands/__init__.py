"""Command rules: guard rails that judge a command line before it runs."""

from fumehood.policies.commands.verdict import Verdict, judge

__all__ = ["Verdict", "judge"]
