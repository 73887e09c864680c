# tfrelay with both engines, Terragrunt, and the programs that roots often call. `make image` prepares the context.
ARG BASE=public.ecr.aws/docker/library/debian:bookworm-slim
FROM ${BASE}

# The base must have apt. Add to the list whatever else your provisioners and hooks start.
ARG PACKAGES="awscli ca-certificates git jq openssh-client python3"
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ${PACKAGES} \
    && rm -rf /var/lib/apt/lists/*

# ssh does not start for a user that has no entry, and this is the one that Lambda runs a function as.
RUN useradd --system --non-unique --uid 993 --home-dir /tmp lambda

# The providers change less often than tfrelay does, so they have a layer of their own.
COPY providers /var/task/providers
COPY task /var/task

ENV LAMBDA_TASK_ROOT=/var/task PATH=/var/task/bin:/usr/local/bin:/usr/bin:/bin
WORKDIR /var/task
ENTRYPOINT ["/var/task/bootstrap"]
