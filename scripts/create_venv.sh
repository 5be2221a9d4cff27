#!/bin/sh
# Creates the virtual environment DIRECTORY on the Python release in .python-version.
# An existing environment of that release is kept, and one of another release is replaced.
# Usage: create_venv.sh DIRECTORY. Set PYTHON to choose the interpreter.
set -eu

directory=$1
version=$(cat "$(dirname "$0")/../.python-version")

# Runs the interpreter, because a pyenv shim exists even if its release does not.
# TensorFlow has no wheel for free-threaded builds.
has_required_version() {
    "$1" -c 'import sys, sysconfig
sys.exit(".".join(map(str, sys.version_info[:2])) != sys.argv[1]
         or bool(sysconfig.get_config_var("Py_GIL_DISABLED")))' "$version" 2>/dev/null
}

create_with_interpreter() {
    has_required_version "$1" && "$1" -m venv --clear "$directory" >/dev/null 2>&1
}

# uv finds an installed interpreter, or downloads one.
create_with_uv() {
    "$1" venv --quiet --seed --clear --python "$version" "$directory" 2>/dev/null
}

exit_with_error() {
    echo "error: $1" >&2
    exit 1
}

if has_required_version "$directory/bin/python" && [ -x "$directory/bin/pip" ]; then
    exit 0
fi
if [ -e "$directory" ] && [ ! -f "$directory/pyvenv.cfg" ] && [ -n "$(ls -A "$directory")" ]; then
    exit_with_error "$directory exists and is not a virtual environment. Move it away."
fi
if [ -n "${PYTHON:-}" ]; then
    create_with_interpreter "$PYTHON" && exit 0
    exit_with_error "PYTHON=$PYTHON is not Python $version with the venv module. Unset PYTHON."
fi

for interpreter in "python$version" python3 "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version"*/bin/python3; do
    create_with_interpreter "$interpreter" && exit 0
done
create_with_uv uv && exit 0

echo "Python $version was not found. Installing it with uv."
bootstrap_directory=$(mktemp -d)
trap 'rm -rf "$bootstrap_directory"' EXIT
if python3 -m venv "$bootstrap_directory" >/dev/null 2>&1 &&
    "$bootstrap_directory/bin/pip" install --quiet uv >/dev/null 2>&1; then
    create_with_uv "$bootstrap_directory/bin/uv" && exit 0
fi
exit_with_error "rbm-tf needs Python $version, the newest release that TensorFlow supports, and \
it could not be found or downloaded. Install it, or name it: make PYTHON=/path/to/python$version."
