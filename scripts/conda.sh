# Usage: from_conda_forge FOLDER PROGRAM PACKAGE. Installs PACKAGE unless PROGRAM is there already, and prints its prefix.
from_conda_forge() {
  local prefix="${XDG_CACHE_HOME:-$HOME/.cache}/lambda-idempotency-kit/$1"
  if [ ! -x "$prefix/bin/$2" ]; then
    if ! command -v micromamba >/dev/null; then
      echo "$3 is installed from conda-forge with micromamba, which is not on the PATH." >&2
      return 1
    fi
    mkdir -p "$(dirname "$prefix")"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$3" >&2 || return
  fi
  echo "$prefix"
}
