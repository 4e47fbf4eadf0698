"""The Kubernetes kinds that are known, each by its API group and its name."""

_TEMPLATE = ("spec", "template")
_WORKLOADS = ("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet")

# (group, kind) -> the keys that lead to its pod template.
POD_AT: dict[tuple[str, str], tuple[str, ...]] = {
    ("", "Pod"): (),
    ("", "PodTemplate"): ("template",),
    ("", "ReplicationController"): _TEMPLATE,
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
    **{(group, kind): _TEMPLATE for group in ("apps", "extensions") for kind in _WORKLOADS},
    **{(group, "DeploymentConfig"): _TEMPLATE for group in ("", "apps.openshift.io")},
    ("argoproj.io", "Rollout"): _TEMPLATE,
    ("serving.knative.dev", "Service"): _TEMPLATE,
    ("serving.knative.dev", "Configuration"): _TEMPLATE,
    ("serving.knative.dev", "Revision"): (),
}

_RUN_NOTHING = {
    "": "ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolumeClaim ResourceQuota "
    "Secret Service ServiceAccount",
    "admissionregistration.k8s.io": "MutatingWebhookConfiguration ValidatingAdmissionPolicy "
    "ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
    "apiextensions.k8s.io": "CustomResourceDefinition",
    "apiregistration.k8s.io": "APIService",
    "autoscaling": "HorizontalPodAutoscaler",
    "cert-manager.io": "Certificate",
    "coordination.k8s.io": "Lease",
    "discovery.k8s.io": "EndpointSlice",
    "events.k8s.io": "Event",
    "extensions": "Ingress NetworkPolicy",
    "gateway.networking.k8s.io": "GRPCRoute Gateway GatewayClass HTTPRoute ReferenceGrant",
    "monitoring.coreos.com": "PodMonitor PrometheusRule ServiceMonitor",
    "networking.istio.io": "DestinationRule Gateway ServiceEntry VirtualService",
    "networking.k8s.io": "Ingress IngressClass NetworkPolicy",
    "node.k8s.io": "RuntimeClass",
    "policy": "PodDisruptionBudget",
    "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "route.openshift.io": "Route",
    "scheduling.k8s.io": "PriorityClass",
    "storage.k8s.io": "CSIDriver StorageClass",
}
RUNS_NOTHING = {(group, kind) for group, kinds in _RUN_NOTHING.items() for kind in kinds.split()}


def identify(api_version: str, kind: str) -> tuple[str, str]:
    """The group and the kind. With no apiVersion, the kind is taken to be Kubernetes' own."""
    if api_version:
        return api_version.rpartition("/")[0], kind
    groups = (group for group, name in (*POD_AT, *RUNS_NOTHING) if name == kind)
    return min((g for g in groups if "." not in g or g.endswith(".k8s.io")), default=""), kind
