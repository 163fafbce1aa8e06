#!/usr/bin/env bash
# Runs the package check on Node 24, the runtime that the stacks deploy.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/conda.sh

PATH="$(from_conda_forge node24 node "nodejs=24")/bin:$PATH"
if [[ "$(node --version)" != v24.* ]]; then
  echo "Node 24 could not be installed." >&2
  exit 1
fi
npm run check:package
