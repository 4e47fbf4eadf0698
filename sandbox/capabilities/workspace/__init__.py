"""A sandbox's workspace, and the other host folders that it may write.

    guard.py      the entry point, which the holder calls around each command
    protection/   which paths the host would run unasked
    held/         whether a write to such a path reaches the host, or is held for approval
    brokered/     sharing a folder through the write broker
    mirrored/     sharing a folder through a private copy
    review/       `changes()` and `apply()`
    host_files/   reading and writing host files whole, through no link

A *guarded* file is one with a `Role`: a protected file, or one of git's own control files.
A *stand-in* is what a sandbox sees in place of a hidden file.
"""
