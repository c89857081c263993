# An image in which no op compiles, with no index and no compiler. In a clone of opfactory:
#   docker build --file examples/Dockerfile --build-arg BASE=YOUR_IMAGE .
# In BASE, `python` has pip, torch and DeepSpeed.
#
# Apptainer and enroot run the same image, but can bring your home folder into it. A torch in
# ~/.local would then hide the image's own, which PYTHONNOUSERSITE below prevents.
ARG BASE

FROM ${BASE} AS ops
# An image is built with no GPU in sight. Name yours, such as H100, and it builds sooner.
ARG GPU_ARCH=auto
ARG OPS=training
COPY . /opfactory
# The factory gets an environment of its own, so the image's constraints are not for it.
RUN python -m venv --without-pip /factory \
 && PIP_CONSTRAINT=/dev/null python -m pip --python /factory/bin/python install /opfactory
RUN /factory/bin/opfactory install python --ops "$OPS" --gpu-arch "$GPU_ARCH" --wheelhouse /wheels

FROM ${BASE}
ENV PYTHONNOUSERSITE=1
# With doctor as its last step, the build fails if a job would compile an op.
RUN --mount=from=ops,source=/wheels,target=/wheels \
    python -m pip install --no-index --find-links /wheels -r /wheels/requirements.txt \
 && python -m ds_prebuilt_ops doctor
