# shellcheck shell=bash
# Sourced by demo, test and lint: installs what is missing, and builds.
set -euo pipefail

root=$(realpath "${BASH_SOURCE[0]%/*}/../..")
readonly root
readonly lists=$root/share/scripts/packages

say() { echo "== $*" >&2; }

# stage NAME COMMAND...: runs a command and prints how long it took.
stage() {
  local started=$SECONDS
  say "$1"
  "${@:2}"
  say "$1 took $((SECONDS - started)) s"
}

entries() { sed -e 's/#.*//' -e '/^[[:space:]]*$/d' "$@" | sort -u; }

# install_packages KIND...: the Debian packages in packages/KIND.
install_packages() {
  local package wanted=() missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  mapfile -t wanted < <(cd "$lists" && entries "$@")
  if ! command -v apt-get >/dev/null; then
    say "no apt-get here: install this system's equivalents of ${wanted[*]}"
    return
  fi
  for package in "${wanted[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || { say "ask root to install: ${missing[*]}"; return 1; }
    apt=(sudo "${apt[@]}")
  fi
  say "installing ${missing[*]}"
  "${apt[@]}" update
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# debian_source SUITE: a line for sources.list, from this machine's own mirror. sid's index expires
# within days, so a cache's copy is taken at any age. Its signature is still checked.
debian_source() {
  local mirror
  # shellcheck disable=SC2016  # apt expands it.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sort -u | sed -n 1p)
  echo "deb [check-valid-until=no] $mirror $1 main"
}

# install_conda_environments KIND: each packages/NAME.KIND goes to .deps/NAME.
install_conda_environments() {
  local list name specs
  for list in "$lists"/*."$1"; do
    name=$(basename "$list" ".$1")
    [[ -f $list && ! -s $root/.deps/$name/conda-meta/history ]] || continue
    if ! command -v micromamba >/dev/null; then
      say "no micromamba here: going on without $name"
      continue
    fi
    mapfile -t specs < <(entries "$list")
    say "installing ${specs[*]} in .deps/$name"
    micromamba create --quiet --yes --prefix "$root/.deps/$name" --channel conda-forge "${specs[@]}"
  done
}

# build PRESET [CMAKE_OPTION]...
build() {
  # A folder that plain cmake has configured cannot change its generator.
  local generator
  generator=$(sed -n 's/^CMAKE_GENERATOR:INTERNAL=//p' "$(build_folder "$1")/CMakeCache.txt" \
    2>/dev/null) || true
  cmake -S "$root" --preset "$@" -G "${generator:-Ninja}" --log-level=NOTICE >/dev/null
  (cd "$root" && cmake --build --preset "$1" --parallel "$(nproc)")
}

build_folder() { [[ $1 == default || $1 == ci ]] && echo "$root/build" || echo "$root/build-$1"; }
