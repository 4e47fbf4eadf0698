"""What a running sandbox can do, a folder each: commands, shells, files, network, workspace."""
