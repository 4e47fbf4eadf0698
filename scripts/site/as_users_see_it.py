"""A Griffe extension that shows the public names as their users meet them."""

import ast
import copy

import griffe

# Only fumehood itself, or pydantic, uses these.
INTERNAL = {
    "ApplyError": ["advise"],
    "Ending": ["on_record"],
    "ProcessRegistry": ["store"],
    "Runtime": ["start", "clear"],
    "SandboxConfig": ["model_config", "settings_customise_sources"],
}


class AsUsersSeeIt(griffe.Extension):
    def on_package(self, *, pkg, **_):
        public = [found.final_target for found in pkg.members.values() if found.is_alias]
        members = [member for found in public for member in found.members.values()]
        for found in [*public, *members]:
            if found.is_function:
                _spell_out_defaults(found)
            elif found.is_attribute and _wraps(found.value):
                found.parent.set_member(found.name, _as_function(found, pkg))
            elif found.is_attribute:
                found.annotation = _plain_type(found.annotation)
        for kind in (found for found in public if found.is_class):
            _hide_internals(kind)


def _hide_internals(kind):
    """A class whose arguments are not described comes from a call, and users never make one."""
    for name in INTERNAL.get(kind.name, ()):
        kind.members.pop(name, None)
    described = [kind, kind.members.get("__init__", kind)]
    if not any(each.docstring and "Args:" in each.docstring.value for each in described):
        for each in (kind, *kind.mro()):
            each.members.pop("__init__", None)


def _spell_out_defaults(function):
    """Show a constant's value where that is a literal, since its name is not public."""
    for parameter in function.parameters:
        value = _assigned(parameter.default)
        if isinstance(value, str | griffe.ExprBinOp):
            parameter.default = value


def _plain_type(annotation):
    """The type without the pydantic checks that `Annotated` or a private alias adds."""
    if isinstance(annotation, griffe.ExprBinOp):
        sides = _plain_type(annotation.left), _plain_type(annotation.right)
        return griffe.ExprBinOp(sides[0], annotation.operator, sides[1])
    if str(annotation).startswith("_"):
        return _plain_type(_assigned(annotation))
    return annotation.slice.elements[0] if str(annotation).startswith("Annotated[") else annotation


def _assigned(name):
    """What was assigned to a name in its module, if anything was."""
    found = name.resolved if isinstance(name, griffe.ExprName) else None
    return found.value if found is not None and found.is_attribute else None


def _wraps(value):
    return isinstance(value, griffe.ExprCall) and str(value).startswith(
        ("blocking", "staticmethod")
    )


def _as_function(attribute, package):
    """`run = blocking(AsyncShell.run)` reads as an attribute with no docstring. At run time it has
    the signature and the docstring of the method that it wraps (sandbox/api/blocking.py)."""
    last = attribute.value
    while _wraps(last):
        last = last.arguments[-1]
    wrapped = package.modules_collection[last.canonical_path]
    function = griffe.Function(
        attribute.name,
        parameters=wrapped.parameters,
        returns=wrapped.returns,
        lineno=attribute.lineno,
        endlineno=attribute.endlineno,
    )
    function.docstring = copy.copy(wrapped.docstring)
    function.docstring.parent = function
    function.labels = set(wrapped.labels)
    if "blocking" in str(attribute.value):
        function.labels.discard("async")
        returns = str(wrapped.returns).replace("Async", "").replace("Self", attribute.parent.name)
        function.returns = griffe.get_annotation(ast.parse(returns, mode="eval").body, package)
    return function
