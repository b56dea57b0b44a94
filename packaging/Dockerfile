# From the top of the checkout: docker build -f packaging/Dockerfile -t profd .
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked \
    && strip --strip-debug target/release/profd target/release/profctl target/release/profd-fleet

FROM docker.io/library/debian:bookworm-slim
COPY --from=build /source/target/release/profd /source/target/release/profctl \
    /source/target/release/profd-fleet /usr/bin/
# For debuginfod servers.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY packaging/profd.toml /etc/profd/
VOLUME ["/var/lib/profd", "/var/cache/profd"]
HEALTHCHECK CMD ["profctl", "status"]
# A container's capabilities reach only root. The daemon drops those that it does not need.
ENTRYPOINT ["profd"]
