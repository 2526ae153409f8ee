from tools.lint.one_definition import conflicts


def test_two_headers_may_not_define_one_class(tmp_path):
    headers = [tmp_path / name for name in ("a.h", "b.h", "c.h")]
    for header, scope in zip(headers, ("uopd", "other", "uopd"), strict=True):
        header.write_text(f"namespace {scope} {{ class Bindings {{}}; }}\n")
    assert conflicts(headers[:2], ["-xc++"]) == ""
    assert "redefinition of 'Bindings'" in conflicts(headers, ["-xc++"])
