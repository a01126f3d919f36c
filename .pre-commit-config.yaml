# `.venv/bin/pre-commit install` installs these hooks. They use .venv's tools, so their versions are the lock's, as in CI.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: generated
        name: make docs
        entry: make docs
        language: system
        files: ^(src/diptych/|components/|pipelines/|docs/write_\w+\.py)
        pass_filenames: false
      - id: private
        name: no scans, keys or homes
        entry: These can hold patient data or secrets, and do not belong in the repository
        language: fail
        files: (?i)(\.(dcm|key|pem|secret|env)|(^|/)mlflow\.db)$
