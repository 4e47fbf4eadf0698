"""Docker and Podman as a runtime. The SDK is imported only once an engine is found."""

from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Container, Site
from fumehood.runtimes.docker import endpoint


class DockerRuntime:
    name = "docker"

    def start(self, spec: ContainerSpec, site: Site) -> Container:
        found = endpoint.find(self.name)
        # Imported late: the Docker SDK is slow to load.
        from fumehood.runtimes.docker.start import start  # noqa: PLC0415

        return start(self.name, found, spec, site)

    def clear(self, site: Site) -> None:
        # Imported late: the Docker SDK is slow to load.
        from fumehood.runtimes.docker import leftovers  # noqa: PLC0415

        leftovers.clear(site)


class PodmanRuntime(DockerRuntime):
    name = "podman"
