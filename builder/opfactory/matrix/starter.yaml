# What `opfactory build --matrix` builds. `opfactory plan` shows it first.

# One portable wheel, with DeepSpeed's training ops, for any torch and any Python.
python: any
torch: any
# The releases that your team uses. ">=0.15" names them all, and takes some CPU hours.
deepspeed: [$deepspeed]
# The toolkit that compiles the GPU ops. Write `cpu` to leave those out.
cuda: $cuda
arch: current
# A published wheel never changes. Raise this after any change above.
revision: 1

# The other ops need an exact wheel, which fits one stack only. For example:
# include:
#   - {deepspeed: $deepspeed, python: "3.12", torch: $torch, cuda: pypi, ops: inference}
