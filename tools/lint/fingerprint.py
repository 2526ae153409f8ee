"""Checks that no compiler source is missing from the fingerprint in cache keys."""

from pathlib import Path

from tools.lint import bazel


def must_cover(file: Path) -> bool:
    return file.parts[0] == "engine" and not file.name.endswith(("_test.cc", ".bazel", ".md"))


def check(files: list[Path]) -> bool:
    labels = bazel.query("kind('source file', deps(//engine:fingerprint_source, 2))")
    covered = {Path(label.removeprefix("//").replace(":", "/")) for label in labels}
    missed = [file for file in files if file not in covered]
    for file in missed:
        print(
            f"{file}: not in the compiler's fingerprint. Call compiler_sources() in its package, "
            "and list the package in engine/BUILD.bazel."
        )
    return not missed
