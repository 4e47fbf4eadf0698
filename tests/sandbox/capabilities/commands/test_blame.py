"""Who is blamed for a memory kill where several commands have lost a process at once."""

import pytest

from fumehood.capabilities.commands.memory_kills import KillEvidence

LIMIT = 64


@pytest.mark.parametrize(
    ("kills", "one", "other", "blamed"),
    [
        (1, {"seen": 60}, {"touched": 900}, ("victim", "bystander")),
        (1, {"touched": 60}, {"touched": 900, "peak": 3}, ("victim", "bystander")),
        (1, {"touched": 900}, {"touched": 800}, ("unknown", "unknown")),
        (1, {"seen": 10}, {"seen": 9}, ("unknown", "unknown")),
        (1, {"touched": 2, "peak": 60}, {"touched": 9}, ("unknown", "unknown")),
        (2, {"seen": 60}, {"seen": 30}, ("victim", "victim")),
        (2, {"seen": 60}, {"seen": 3}, ("victim", "bystander")),
    ],
)
def test_blame(kills, one, other, blamed):
    suspects = [KillEvidence(**one, kills=kills), KillEvidence(**other, kills=kills)]
    for suspect in suspects:
        suspect.suspects = suspects
    assert tuple(suspect.blame(LIMIT) for suspect in suspects) == blamed
