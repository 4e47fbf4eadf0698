# A shell and the usual tools, in a few megabytes.
#   docker build -f images/minimal.Dockerfile -t fumehood-minimal images
ARG BASE=busybox:stable
FROM ${BASE}
ENV PATH=/usr/local/bin:/usr/bin:/bin
CMD ["sh"]
