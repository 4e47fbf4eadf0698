from support.ceilings import ceiling  # noqa: F401
