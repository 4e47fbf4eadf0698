from support.projects import home, open_busy, project, work  # noqa: F401
from support.web import web  # noqa: F401
