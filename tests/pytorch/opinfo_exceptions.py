"""The OpInfo entries whose results may differ from eager's, and why."""

_PICK_AMONG_EQUALS = ("kthvalue", "median", "nanmedian", "topk")


def explanation(name, cause):
    # Results are compared in order, so the values agree if the first difference is in the second.
    if name in _PICK_AMONG_EQUALS and "occurred for item [1]" in cause:
        return "among equal elements, which index eager gives is unspecified"
    return None
