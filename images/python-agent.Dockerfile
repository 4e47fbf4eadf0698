# What a coding agent reaches for: Python, git, a compiler, and tools to search and to fetch.
#   docker build -f images/python-agent.Dockerfile -t fumehood-python-agent images
ARG BASE=python:3.13-slim
FROM ${BASE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        build-essential ca-certificates curl git jq less patch procps ripgrep unzip \
    && rm -rf /var/lib/apt/lists/* \
    && git config --system safe.directory '*'
# Under a read-only root, pip installs into the sandbox's home.
ENV PATH=/home/sandbox/.local/bin:${PATH} \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_NO_CACHE_DIR=1
CMD ["bash"]
