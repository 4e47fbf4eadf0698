"""Docker and Podman, through the docker SDK."""
