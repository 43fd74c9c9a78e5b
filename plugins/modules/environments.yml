---
# `make docs` writes this file from environments.py.
DOCUMENTATION:
  module: environments
  short_description: Remove environments, with their bundles and the toolchains that nothing else needs
  description: A step of gapstrap's roles, which fill in its options from the plan. Use the roles, not this.
  author: gapstrap
  options:
    prefix: {type: path, required: true, description: The folder for the software.}
    environments: {type: list, elements: str, required: true, description: The ids to remove.}
    keep_toolchains: {type: bool, default: false, description: Remove no toolchain.}
