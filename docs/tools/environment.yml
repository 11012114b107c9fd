# The environment that `./run docs` creates in .build/docs-env.
name: shardkeep-docs
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - doxygen=1.18.0
  - mkdocs=1.6.1
  - mkdocs-material=9.7.6
  - mkdocstrings-python=2.0.2
