"""Command rules: guard rails that judge a command line before it runs."""

from fumehood.policies.commands.verdict import Verdict, judge, summary

__all__ = ["Verdict", "judge", "summary"]
