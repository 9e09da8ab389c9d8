# From the repository's root: docker build --file k8s/Dockerfile --tag sublet:0.2.0 .
ARG BASE=python:3.11-slim

# The dependencies have a layer of their own, so that a change to the code rebuilds quickly.
FROM ${BASE} AS dependencies
WORKDIR /source
COPY pyproject.toml requirements.lock ./
# The environment has no pip of its own, so the image carries only what runs, with every source's client.
RUN python -m venv --without-pip /opt/sublet \
    && python -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; extras = project["optional-dependencies"]; print(*project["dependencies"], *extras["postgres"], *extras["redis"], *extras["sqs"], sep="\n")' > requirements.txt \
    && python -m pip --python /opt/sublet/bin/python install --no-cache-dir --constraint requirements.lock --requirement requirements.txt

FROM dependencies AS code
COPY README.md LICENSE ./
COPY services services
RUN python -m pip --python /opt/sublet/bin/python install --no-cache-dir --no-deps --root /code .

FROM ${BASE}
COPY --from=dependencies /opt/sublet /opt/sublet
COPY --from=code /code/opt/sublet /opt/sublet
ENV PATH=/opt/sublet/bin:$PATH PYTHONUNBUFFERED=1
# The user is numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8470 8471
ENTRYPOINT ["sublet"]
CMD ["run"]
