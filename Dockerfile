# docker build -t jumar .
# docker run --rm -v "$PWD:/models" jumar run model.onnx

FROM debian:bookworm-slim AS build
RUN apt-get update && apt-get install --yes --no-install-recommends binutils ca-certificates curl
WORKDIR /source
COPY . .
RUN scripts/install /opt/jumar

FROM debian:bookworm-slim
COPY --from=build /opt/jumar /opt/jumar
RUN useradd --uid 10001 --user-group --create-home jumar && install --directory --owner jumar --group jumar /models
ENV PATH=/opt/jumar/bin:$PATH
# A number, so that Kubernetes can tell that the user is not root.
USER 10001:10001
WORKDIR /models
ENTRYPOINT ["jumar"]
CMD ["--help"]
