repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: python
        types_or: [python, pyi, jupyter]
        additional_dependencies: &ruff ["ruff>=0.17,<0.18"] # as in the lint extra
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: python
        types_or: [python, pyi, jupyter, markdown]
        additional_dependencies: *ruff
