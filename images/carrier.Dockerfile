# Brings the guest to a Kubernetes pod. The build context is the installed package's
# runtimes/guest/bin folder; see docs/kubernetes.md.
FROM scratch
# aarch64 for Arm nodes.
ARG MACHINE=x86_64
COPY guest-${MACHINE} /guest
USER 65534:65534
ENTRYPOINT ["/guest"]
