# The runtime image needs a `redis` user who owns /data, and a glibc no older than the build's.
ARG BUILD_IMAGE=rust:1-bookworm
ARG RUNTIME_IMAGE=redis:8

FROM ${BUILD_IMAGE} AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends libclang-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
# Build the dependencies in a layer of their own, which a change to src/ leaves cached.
COPY Cargo.toml Cargo.lock ./
RUN mkdir src && touch src/lib.rs && cargo rustc --release --locked --lib --crate-type cdylib
COPY src src
RUN touch src/lib.rs && cargo rustc --release --locked --lib --crate-type cdylib

FROM ${RUNTIME_IMAGE}
COPY --from=build /src/target/release/libcacheguard.so /usr/local/lib/
COPY redis.conf /etc/cacheguard/
COPY docker/entrypoint /usr/local/bin/cacheguard
USER redis
WORKDIR /data
VOLUME /data
EXPOSE 6379
HEALTHCHECK --interval=5s --timeout=3s --start-period=60s CMD ["cacheguard", "health"]
ENTRYPOINT ["cacheguard"]
