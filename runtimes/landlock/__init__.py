"""The runtime that needs no namespaces. `src/landlock.h` explains how it holds."""
