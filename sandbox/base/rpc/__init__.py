"""How the API calls a sandbox's holder: the typed operations, and their transport over a socket."""
