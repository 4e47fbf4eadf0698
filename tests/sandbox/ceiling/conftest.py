from support.building import base_image, build  # noqa: F401
from support.ceilings import ceiling  # noqa: F401
from support.web import web  # noqa: F401
