"""A reader for each format. It states what a file grants, and the rules then judge that."""
