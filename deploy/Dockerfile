# One image for the daemon, the workers and uop. From the repository's root:
#
#   docker build -f deploy/Dockerfile -t uopd:0.1.0 .
ARG BASE=docker.io/library/debian:12-slim

FROM ${BASE} AS build
WORKDIR /src
COPY tools/setup.sh tools/packages.txt tools/
RUN tools/setup.sh --system build package
COPY tools/package/install_nvrtc.sh tools/package/
RUN tools/package/install_nvrtc.sh /opt/nvrtc
COPY . .
RUN UOPD_BAZEL_OUTPUT=/tmp/bazel tools/package/stage.sh /opt/uopd --programs

FROM ${BASE}
COPY --from=build /opt/nvrtc /usr/local
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /opt/uopd /opt/uopd
RUN useradd --uid 10001 --user-group --home-dir /var/cache/uopd --shell /usr/sbin/nologin uopd \
    && install -d -m 700 -o uopd -g uopd /var/cache/uopd
USER 10001:10001
ENV PATH=/opt/uopd/bin:/usr/local/bin:/usr/bin:/bin XDG_CACHE_HOME=/var/cache
# The public authorities, for a shared tier with TLS.
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
# GKE mounts the driver's libraries here. Elsewhere, NVIDIA's container toolkit provides them.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN --mount=type=bind,from=build,source=/src,target=/src \
    /src/tools/package/check_cuda.sh /src/tests/faults/format1/row_sums.pb
VOLUME /var/cache/uopd
EXPOSE 7411
# With TLS or tokens, give the container the UOPD_* variables that a client would have.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["uop", "ping"]
# This serves only the container's own user. To serve others, add --listen=0.0.0.0:7411 and credentials.
CMD ["uopd"]
