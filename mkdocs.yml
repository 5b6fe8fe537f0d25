site_name: lpjax
site_description: Run long chains of dependent steps in parallel, in JAX.
site_dir: build/site
use_directory_urls: false  # so that the links work in pages opened from disk
strict: true
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The site loads nothing from other hosts.
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections, toc.follow]
extra_css: [api/style.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 2}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [dataclasses, docs/griffe_extension.py]
            filters: public  # in a module, the names in `__all__`
            inherited_members: [__init__]
            merge_init_into_class: true
            members_order: [__all__, source]
            group_by_category: false
            separate_signature: true
            line_length: 80
            show_bases: false
            show_labels: false
            show_root_toc_entry: false
            show_source: false
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false  # One entry may describe several, as in "a, b: text".

nav:
  - Home: index.md
  - Start: start.md
  - How-to guides:
      - choosing.md
      - switching.md
      - flax.md
      - training.md
      - devices.md
      - cluster.md
      - data.md
      - command-line.md
      - own-solver.md
      - fell-back.md
      - graphs.md
      - sequences.md
      - multilevel.md
  - Explanations:
      - methods.md
      - guarantees.md
      - performance.md
      - accelerators.md
      - results.md
  - Reference:
      - solvers.md
      - layers.md
      - settings.md
      - tables.md
      - checkpoints.md
      - torchbraid.md
      - reference-code.md
      - cuda-convnet.md
      - tmva.md
      - API:
          - api/README.md
          - api/lpjax.md
          - api/lpjax.flax.md
          - api/lpjax.training.md
          - api/lpjax.data.md
          - api/lpjax.models.md
          - api/lpjax.layers.md
          - api/lpjax.layers.initialisers.md
          - api/lpjax.formats.md
          - api/lpjax.plot.md
          - api/lpjax.testing.md
  - Contributing:
      - architecture.md
