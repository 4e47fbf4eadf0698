"""The walk-throughs start from this project. One test fails, and they mend it."""

import unittest

from durations import seconds


class Seconds(unittest.TestCase):
    def test_one_unit(self):
        assert seconds("2m") == 120

    def test_several_units(self):
        assert seconds("1h30m") == 5400
