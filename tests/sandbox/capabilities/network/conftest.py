from support.web import web  # noqa: F401
