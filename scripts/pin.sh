#!/bin/sh
# Writes requirements/*.txt from pyproject.toml, and pins the framework examples. Needs uv.
# Pass --upgrade to move to newer releases.
set -eu
cd "$(dirname "$0")/.."
pin() {
    uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-annotate \
        --custom-compile-command scripts/pin.sh "$@"
}
pin --all-extras --output-file requirements/dev.txt "$@"
pin --constraint requirements/dev.txt --output-file requirements/run.txt "$@"
for example in examples/frameworks/*/; do
    uv pip compile "${example}requirements.in" --quiet --universal --python-version 3.11 --no-annotate \
        --custom-compile-command scripts/pin.sh --output-file "${example}requirements.txt" "$@"
done
