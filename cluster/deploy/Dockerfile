# Build from the repository's root: docker build -f cluster/deploy/Dockerfile -t shoal .
# Ray refuses a node whose Python differs from the head's, even in the patch version.
FROM python:3.12.13-slim-bookworm

# The sandbox needs bubblewrap, worktrees need git, and the probes of KubeRay 1.5 need wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git wget \
    && rm -rf /var/lib/apt/lists/*

COPY . /tmp/shoal
# KubeRay runs `ray start`, which needs ray[default]. Keep this version equal to rayVersion in kuberay.yaml.
RUN pip install --no-cache-dir "/tmp/shoal[s3,gcs,azure,otel]" "ray[default]==2.61.0" && rm -rf /tmp/shoal

RUN useradd --create-home --uid 1000 shoal
USER 1000
WORKDIR /home/shoal
# There is no init process. The daemon handles signals and reaps orphans, and an init would keep the keys in its
# environment, where agents could read them.
CMD ["shoal", "--help"]
