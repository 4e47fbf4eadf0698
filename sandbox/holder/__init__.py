"""The sandboxes whose streams this program holds, and the operations on them."""
