"""Which cluster, and where in it. What a sandbox may do is the policy's business."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from fumehood.policies.document import Document
from fumehood.policies.errors import UsageError

PREFIX = "FUMEHOOD_KUBERNETES_"


def _list(value: object) -> object:
    if not isinstance(value, str):
        return value
    return [item.strip() for item in value.split(",") if item.strip()]


def _pairs(value: object) -> object:
    items = _list(value)
    if not isinstance(items, list):
        return value
    if not all("=" in str(item) for item in items):
        raise ValueError("must be KEY=VALUE pairs with commas between them")
    return dict(str(item).split("=", 1) for item in items)


def _name(value: object) -> object:
    """Check a namespace's name, which becomes part of a URL's path."""
    if isinstance(value, str) and not (value.isascii() and value.replace("-", "").isalnum()):
        raise ValueError(f"may hold only letters, digits and '-', not {value!r:.60}")
    return value


class KubernetesSettings(BaseModel):
    """Which cluster runs the pods, and where in it.

    Each attribute is a keyword argument. One that is left out is read from its variable, such as
    FUMEHOOD_KUBERNETES_NAMESPACE.

    Attributes:
        kubeconfig: The kubeconfig file. By default KUBECONFIG, ~/.kube/config, or the service
            account of the pod that this program runs in.
        context: The context in that file. By default its current one.
        namespace: The namespace of the pods. By default the context's.
        carrier_image: The image that carries the guest into a pod.
        runtime_class_name: The pods' RuntimeClass.
        node_selector: Labels that a pod's node must have.
        pull_secrets: The names of image pull secrets.
        schedule_seconds: How long a pod may stay unschedulable before the start fails.
        start_seconds: How long a start may take, image pulls included.
        deadline_seconds: The age at which the cluster ends a pod.

    Raises:
        UsageError: An argument or a variable is invalid.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    kubeconfig: Path | None = None
    context: str | None = None
    namespace: Annotated[str | None, BeforeValidator(_name)] = None
    carrier_image: str | None = None
    runtime_class_name: str | None = None
    node_selector: Annotated[dict[str, str], BeforeValidator(_pairs)] = {}
    pull_secrets: Annotated[tuple[str, ...], BeforeValidator(_list)] = ()
    schedule_seconds: Annotated[int, Field(ge=0, le=86_400)] = 5
    start_seconds: Annotated[int, Field(ge=1, le=86_400)] = 300
    deadline_seconds: Annotated[int, Field(ge=1, le=2**31 - 1)] = 86_400

    def __init__(self, /, **arguments: Any) -> None:
        names = {key: PREFIX + key.upper() for key in type(self).model_fields}
        variables = {key: value for key, name in names.items() if (value := os.environ.get(name))}
        try:
            super().__init__(**{**variables, **arguments})
        except ValidationError as invalid:
            key = str(invalid.errors()[0]["loc"][0])
            source = "KubernetesSettings" if key in arguments else names[key]
            raise Document({}, source, UsageError).explain(invalid, type(self)) from None
