"""`policy learn`: finds the smallest policy under which a command passes, by running it."""
