from support.repositories import repo  # noqa: F401
