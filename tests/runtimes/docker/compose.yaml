# The engine has a network of its own, so "host" is not this machine's.
version: "3"
services:
  registry:
    image: localhost/test-registry:1
    command: [/usr/bin/docker-registry, serve, /registry.yml]
    network_mode: host
    stop_signal: SIGKILL
