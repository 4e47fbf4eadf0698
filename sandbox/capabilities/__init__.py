"""What a running sandbox can do, one package each: commands, shells, files, network, workspace."""
