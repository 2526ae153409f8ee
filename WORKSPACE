workspace(name = "uopd")

load("//tools/build:builtin_rules.bzl", "use_builtin_rules")
load("//tools/build:libvalkey.bzl", "libvalkey")
load("//tools/build:system_library.bzl", "llvm_library", "pkg_config_library")

use_builtin_rules()

pkg_config_library(
    name = "absl",
    packages = [
        "absl_flat_hash_map",
        "absl_flat_hash_set",
        "absl_inlined_vector",
        "absl_status",
        "absl_statusor",
        "absl_str_format",
        "absl_strings",
        "absl_synchronization",
        "absl_time",
    ],
)

pkg_config_library(
    name = "crypto",
    packages = ["libcrypto"],
)

pkg_config_library(
    name = "xxhash",
    packages = ["libxxhash"],
)

pkg_config_library(
    name = "grpc",
    packages = [
        "grpc++",
        "protobuf",
    ],
)

pkg_config_library(
    name = "gtest",
    packages = ["gmock_main"],
)

pkg_config_library(
    name = "rocksdb",
    packages = ["rocksdb"],
    static_linkopts = [
        "-lbz2",
        "-llz4",
        "-lsnappy",
        "-lz",
        "-lzstd",
    ],
)

pkg_config_library(
    name = "absl_flags",
    packages = [
        "absl_flags",
        "absl_flags_parse",
        "absl_flags_usage",
    ],
)

pkg_config_library(
    name = "glog",
    packages = ["libglog"],
)

pkg_config_library(
    name = "ssl",
    packages = ["openssl"],
)

libvalkey(
    name = "libvalkey",
    package_version = "4.2.1",
    sha256 = "7f0ffb6dfa9c01cde7f398d8bab93d2566597cbad17f4068d019bb5cf335bd47",
)

pkg_config_library(
    name = "prometheus",
    packages = ["prometheus-cpp-core"],
)

pkg_config_library(
    name = "z3",
    packages = ["z3"],
)

llvm_library(
    name = "llvm",
    llvm_config = "llvm-config-19",
)
