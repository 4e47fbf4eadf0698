"""The host side of the synaps protocol: a third party's extension, run in a sandbox on demand."""
