"""Precompiled system headers for clang-tidy, which would otherwise spend most of its time in them."""

import subprocess
from collections.abc import Iterable
from pathlib import Path

_STANDARD = """
    algorithm any array atomic bit chrono cmath deque filesystem fstream functional iostream map
    memory mutex numeric optional random set string thread variant vector
    absl/container/flat_hash_map.h absl/container/flat_hash_set.h absl/container/inlined_vector.h
    absl/container/node_hash_map.h absl/functional/function_ref.h absl/status/statusor.h
    absl/strings/str_cat.h absl/strings/str_format.h absl/strings/str_join.h
    absl/strings/str_split.h absl/synchronization/mutex.h absl/time/clock.h absl/types/span.h
"""
_PROTOBUF = """
    google/protobuf/generated_message_reflection.h google/protobuf/generated_message_util.h
    google/protobuf/map_field_inl.h google/protobuf/message.h
"""
# Each set's headers, after the text that shows a need for it. The first that matches is used.
SETS = {
    "grpc": ((b"grpcpp/",), _STANDARD + _PROTOBUF + "grpcpp/grpcpp.h"),
    "gtest": ((b"gtest/gtest.h", b"gmock/gmock.h"), _STANDARD + "gmock/gmock.h"),
    "protobuf": ((b"google/protobuf/",), _STANDARD + _PROTOBUF),
    "standard": ((b"",), _STANDARD),
}


def set_for(texts: Iterable[bytes]) -> str:
    """For a source file, given its text and that of the project's headers that it includes."""
    text = b"".join(texts)
    return next(name for name, (signs, _) in SETS.items() if any(sign in text for sign in signs))


def build(name: str, folder: Path, flags: list[str]) -> list[str]:
    """Returns the flags that use the result."""
    header, result = folder / f"{name}.h", folder / f"{name}.pch"
    header.write_text("".join(f"#include <{each}>\n" for each in SETS[name][1].split()))
    command = ["clang++-19", *flags, "-xc++-header", "-fpch-instantiate-templates"]
    subprocess.check_call([*command, header, "-o", result])
    return ["-include-pch", str(result)]
