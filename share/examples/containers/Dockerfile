# The image for pod.yaml's init container. Build it in a folder that holds the .deb.
FROM debian:12-slim
COPY rankscope_*.deb /tmp/
RUN apt-get update \
 && apt-get install -y --no-install-recommends /tmp/rankscope_*.deb \
 && rm -rf /var/lib/apt/lists/* /tmp/rankscope_*.deb
