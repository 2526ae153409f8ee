#!/usr/bin/env bash
# Prints the C++ definition of CompilerFingerprint() for the files given as arguments.
set -euo pipefail

# Contents only: the paths of external files differ between Bazel releases.
digest=$(sha256sum "$@" | cut -c1-64 | LC_ALL=C sort | sha256sum | cut -c1-64)
cat <<END
#include "engine/fingerprint.h"

absl::string_view uopd::CompilerFingerprint() { return "$digest"; }
END
