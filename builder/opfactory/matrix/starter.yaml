# What `opfactory build --matrix` builds. `opfactory plan` shows it first.

# One portable wheel, with DeepSpeed's training ops, for any torch and any Python.
python: any
torch: any
# Start at the oldest release that your team uses; each takes some CPU minutes.
# `opfactory build --matrix --upgrade` adds later ones as they appear.
deepspeed: ">=$deepspeed"
# The toolkit that compiles the GPU ops. Write `cpu` to leave those out.
cuda: $cuda
arch: current
# A published wheel never changes. With `auto`, any change gives the next revision.
revision: auto

# The other ops need an exact wheel, which fits one stack only. For example:
# include:
#   - {deepspeed: $deepspeed, python: "3.12", torch: $torch, cuda: pypi, ops: inference}
