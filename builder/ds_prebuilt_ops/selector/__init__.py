"""The PEP 517 hooks of the sdist through which a bare ``pip install ds-prebuilt-ops`` chooses.

docs/internals/selector.md explains the design, and what each installer does with it.
"""
