# One image in three roles:
#   Beam worker              its entry point; add --worker_pool beside a Flink task manager
#   Flex Template launcher   Dataflow starts the launcher program instead of the entry point
#   command line             docker run --entrypoint tokenbeam IMAGE build CONFIG
#
# A job's launcher must have the same three versions. The defaults match .python-version and constraints.txt.
ARG PYTHON=3.13
ARG BEAM=2.77.0
# hadolint ignore=DL3064
ARG TOKENIZERS=0.23.3

FROM apache/beam_python${PYTHON}_sdk:${BEAM} AS beam
# Only the launcher binary is copied from this image, so its Python version is irrelevant.
FROM gcr.io/dataflow-templates-base/python311-template-launcher-base:flex_templates_base_image_release_20240628_RC00 AS flex

FROM python:${PYTHON}-slim-bookworm
ARG PYTHON
ARG BEAM
# hadolint ignore=DL3064
ARG TOKENIZERS
COPY --from=beam /opt/apache/beam /opt/apache/beam
COPY --from=flex /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

# The libraries are installed first, so that a change to the source rebuilds only a small layer.
WORKDIR /opt/tokenbeam
COPY pyproject.toml constraints.txt ./
# The pinned TensorFlow and h5py have no wheels after Python 3.13. The pins are a solution only for the default
# Beam and tokenizers: other versions have other requirements.
RUN if [ "$PYTHON" != 3.13 ]; then sed -i -E '/^(tensorflow|h5py)==/d' constraints.txt; fi \
    && for pin in "apache-beam==${BEAM}" "tokenizers==${TOKENIZERS}"; do grep -qxF "$pin" constraints.txt || : >constraints.txt; done \
    && python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" >requirements.txt \
    && pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt \
        "apache-beam[aws]==${BEAM}" "tokenizers==${TOKENIZERS}"

COPY setup.py README.md deploy/flex_launcher.py ./
COPY dataset dataset
COPY pipeline pipeline
COPY transforms transforms
# The kernels are compiled for any x86-64 processor with CRC instructions, in a directory that any user can write.
ENV NUMBA_CACHE_DIR=/opt/tokenbeam/kernels NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES=+crc32
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --no-deps . \
    && rm -rf build dataset pipeline transforms ./*.egg-info \
    && pip check \
    && python -m tokenbeam.pipeline.precompile \
    && chmod -R a+rwX "$NUMBA_CACHE_DIR" \
    && tokenbeam --help

# tokenbeam reads the labels from the registry before it submits a job to Dataflow.
LABEL tokenbeam.python=${PYTHON} tokenbeam.beam=${BEAM}
# RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT prevents each worker from creating its own virtual environment.
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/tokenbeam/flex_launcher.py RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
WORKDIR /data
ENTRYPOINT ["/opt/apache/beam/boot"]
