site_name: shardkeep
docs_dir: source
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - tables
  - toc: { permalink: true }
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            heading_level: 3
nav:
  - README.md
  - Start:
      - docs/tutorial.md
      - docs/tutorial-cpp.md
      - docs/concepts.md
  - How to:
      - docs/installing.md
      - docs/training-loop.md
      - docs/loss-spikes.md
      - docs/python.md
      - docs/python-objects.md
      - docs/state.md
      - docs/simulations.md
      - docs/administrators.md
      - docs/launching.md
      - docs/slurm.md
      - docs/clusters.md
      - docs/fast-saves.md
      - docs/gpus.md
      - docs/local-saves.md
      - docs/s3.md
      - docs/servers.md
      - docs/partitions.md
      - docs/formats.md
      - docs/dcp.md
      - docs/huggingface.md
      - docs/torchtitan.md
      - docs/lightning.md
      - docs/biggraph.md
  - Look up:
      - docs/reference.md
      - python-reference.md
      - C++ reference: cpp/namespaceshardkeep.html
      - apps/examples/README.md
      - docs/command.md
      - docs/trainers.md
      - docs/guarantees.md
      - docs/performance.md
      - docs/benchmark.md
      - docs/tested.md
      - docs/format.md
      - CHANGELOG.md
  - Develop:
      - docs/architecture.md
      - CONTRIBUTING.md
