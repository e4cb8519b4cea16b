# `nox -s docs` builds the site into site/, and fails on any broken link or docstring.
site_name: reasoning-parsers
strict: true
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
hooks:
  - docs/site_hook.py
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the site loads nothing from another host
  features: [content.code.copy, navigation.sections, navigation.footer]
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # as GitHub makes anchors
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false

not_in_nav: /repository/
nav:
  - Overview: index.md
  - quickstart.md
  - glossary.md
  - Parse:
      - api.md
      - cli.md
      - behaviour.md
      - rollouts.md
      - strict.md
      - reference.md
  - Find a model:
      - models.md
      - detect.md
      - response-template.md
  - Serve:
      - serve.md
      - vllm.md
      - sglang.md
      - tensorrt-llm.md
      - transformers.md
      - monitoring.md
  - Constrain and write:
      - structured-output.md
      - tool-constraints.md
      - render.md
  - Add a format:
      - add-a-model.md
      - grammar.md
      - plugins.md
      - testing.md
  - The project:
      - correctness.md
      - speed.md
      - architecture.md
      - repository/CONTRIBUTING.md
      - repository/CHANGELOG.md
