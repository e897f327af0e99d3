# An image for CPUs. From the top of the repository:
#   docker build -f conf/Dockerfile -t sherd:0.2.0 .
ARG BASE=debian:stable-slim

FROM ${BASE} AS build
WORKDIR /src
COPY . .
RUN scripts/deps build arrow \
    && apt-get install -y --no-install-recommends dpkg-dev \
    && make -j"$(nproc)" NVCC= deb DEB_DIR=/packages

FROM ${BASE}
COPY --from=build /packages /packages
# The user comes first, so that the package cannot give it another number.
RUN useradd --uid 6164 --create-home --home-dir /var/lib/sherd sherd \
    && apt-get update \
    && apt-get install -y --no-install-recommends /packages/sherd_*.deb \
    && rm -rf /packages /var/lib/apt/lists/*
USER 6164
WORKDIR /var/lib/sherd
CMD ["trainer", "--help"]
