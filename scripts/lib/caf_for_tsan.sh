# shellcheck shell=bash disable=SC2154
# Sourced after environment.sh. ThreadSanitizer must see the atomics in CAF's mailboxes, or it takes each message for a
# race. So this builds the version that Jumar runs on from Debian's source package, into $deps/caf-tsan.

# The sources come from wherever this machine gets Debian's binary packages. Unpacking them needs dpkg-dev.
download_caf_source() (
  progress "Downloading Debian's source of CAF"
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  cd "$work" || exit
  use_private_apt "$work"
  # shellcheck disable=SC2016 # apt expands these
  "${apt[@]}" indextargets --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Identifier: Packages' 'Origin: Debian' |
    sort -u >sources.list
  apt+=(-o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=/dev/null)
  "${apt[@]}" update
  "${apt[@]}" source actor-framework
  mv actor-framework-*/ "$deps/caf-source"
)

build_caf_for_tsan() {
  [[ -d $deps/caf-source ]] || download_caf_source
  progress "Building CAF under ThreadSanitizer"
  local build=$deps/caf-tsan/build
  # CAF dereferences a null pointer to an empty tuple, which libstdc++ checks for in unoptimised builds.
  local flags="-std=c++14 -w -gline-tables-only -fsanitize=thread -D_GLIBCXX_NO_ASSERTIONS"
  LDFLAGS="$LDFLAGS -Wl,-rpath,$deps/caf-tsan/lib:$deps/env/lib" cmake -S "$deps/caf-source" -B "$build" -G Ninja \
    -Wno-dev -DCMAKE_POLICY_VERSION_MINIMUM=3.5 \
    -DCMAKE_C_COMPILER=clang-22 -DCMAKE_CXX_COMPILER=clang++-22 -DCMAKE_BUILD_TYPE=None \
    -DCMAKE_CXX_FLAGS="$flags" -DCMAKE_UNITY_BUILD=ON \
    -DCMAKE_INSTALL_PREFIX="$deps/caf-tsan" -DCMAKE_INSTALL_LIBDIR=lib \
    -DCAF_NO_{AUTO_LIBCPP,EXAMPLES,OPENCL,PYTHON,TOOLS,UNIT_TESTS}=ON
  cmake --build "$build" --parallel "$(build_jobs)" --target install
}

once "$deps/caf-tsan" "${BASH_SOURCE[0]}" build_caf_for_tsan
export CMAKE_PREFIX_PATH=$deps/caf-tsan:$CMAKE_PREFIX_PATH
