# shellcheck shell=bash
# Sourced by the scripts that measure. Keeps the exporters and the peer runtimes in an environment of their own.
# shellcheck source=scripts/lib/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

install_peers() {
  progress "Installing ONNX Runtime, OpenVINO and the exporters into $deps/zoo"
  [[ -x $deps/zoo/bin/pip ]] || python -m venv "$deps/zoo"
  "$deps/zoo/bin/pip" install --requirement "$root/apps/benchmarks/requirements.txt"
}

once "$deps/zoo" "$root/apps/benchmarks/requirements.txt" install_peers

install_generation_peers() {
  local requirements=$root/apps/benchmarks/generation/requirements.txt
  CMAKE_ARGS=-DLLAVA_BUILD=OFF "$deps/zoo/bin/pip" install --quiet --requirement "$requirements"
}

peer_python() { PYTHONPATH=$root/apps/benchmarks:$root/build/release/python "$deps/zoo/bin/python" "$@"; }
