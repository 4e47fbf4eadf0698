"""Whether one policy lies within another: all that the inner one allows, the outer one does too.

A ceiling and `policy audit --against` both ask this. Where it cannot be decided, the answer is no.
"""
