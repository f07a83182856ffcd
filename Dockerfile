FROM python:3.11-slim AS build
RUN python -m venv /opt/dcorlab
ENV PATH=/opt/dcorlab/bin:$PATH PIP_NO_CACHE_DIR=1
# torch first, so that a change to the source does not download it again.
RUN pip install "torch>=2.10" "torchvision>=0.25"
COPY . /source
RUN pip install "/source[s3]"

FROM python:3.11-slim
# tini reaps orphaned data loaders. Triton compiles its GPU launchers with gcc, and `compile: true` needs g++.
RUN apt-get update \
    && apt-get install -y --no-install-recommends tini g++ \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home dcorlab \
    && install -d -o dcorlab -g dcorlab /var/lib/dcorlab /artifacts
COPY --from=build /opt/dcorlab /opt/dcorlab
ENV PATH=/opt/dcorlab/bin:$PATH \
    DCORLAB_HOME=/var/lib/dcorlab \
    HF_HOME=/var/lib/dcorlab/huggingface
USER dcorlab
WORKDIR /home/dcorlab
EXPOSE 8000
ENTRYPOINT ["tini", "--"]
CMD ["dcorlab", "up", "--host=0.0.0.0"]
