import itertools

from fumehood.capabilities.files.entries import parents
from fumehood.runtimes.hostfs.subtrees import Subtrees, all_parents

# "." sorts before "/", and "0" after it.
PATHS = ["a", "a.", "a0", "a/b", "a/b.", "a/b/c", "a./b", "ab/c", "b"]


def test_it_agrees_with_listing_every_parent():
    for tops in itertools.chain(*(itertools.combinations(PATHS, size) for size in range(4))):
        subtrees = Subtrees(tops)
        for path in PATHS:
            is_below = not set(tops).isdisjoint(parents(path))
            assert subtrees.contains_parent_of(path) == is_below
            assert (path in subtrees) == (is_below or path in tops)
        assert all_parents(tops) == {folder for top in tops for folder in parents(top)}
