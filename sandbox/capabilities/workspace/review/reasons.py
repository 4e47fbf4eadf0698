"""Why `apply` refuses a path, in the words that its error uses."""

PROTECTED = "protected"
CONFLICT = "changed on the host too, and no merge is possible"
NEEDS_FORCE = "the sandbox rewound or deleted what is checked out, which only force applies"
