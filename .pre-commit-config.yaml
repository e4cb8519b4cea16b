repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff and radon
        entry: nox --reuse-existing-virtualenvs --session lint
        language: python
        additional_dependencies: ["nox[uv]"]
        types_or: [python, toml, markdown]
        pass_filenames: false
