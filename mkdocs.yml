# The manual. `mkdocs serve` shows it, and CI runs `mkdocs build --strict`.
site_name: opfactory
site_description: DeepSpeed's ops, built ahead of time.
theme: mkdocs

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  not_found: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Train:
      - Install: train/install.md
      - More ways to install: train/more-ways.md
      - Troubleshooting: train/troubleshooting.md
      - For maintainers: train/maintainers.md
  - Operate:
      - A first index: operate/first-index.md
      - Exact wheels: operate/exact-wheels.md
      - Building: operate/building.md
      - Publishing: operate/publishing.md
      - Requests: operate/requests.md
      - Scaling out: operate/scaling-out.md
      - Automation: operate/automation.md
      - The GPU check: operate/gpu-check.md
  - Reference:
      - Commands: reference/commands.md
      - Variables: reference/variables.md
      - The matrix: reference/matrix.md
      - File formats: reference/formats.md
      - Python: reference/python.md
      - Glossary: reference/glossary.md
  - Internals:
      - Architecture: internals/architecture.md
      - The portable wheel: internals/portable.md
      - Caches: internals/caches.md
      - Patches: internals/patches.md
      - The selector: internals/selector.md
      - Coverage: internals/coverage.md
      - Benchmarks: internals/benchmarks.md
