"""One reader a format. Each states what a file grants, and leaves judging it to the rules."""
