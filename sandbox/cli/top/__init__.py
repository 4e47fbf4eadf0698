"""`fumehood top`: a live view of sandboxes, their commands and their refusals."""
