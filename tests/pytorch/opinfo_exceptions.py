"""The OpInfo entries whose results may differ from eager's, and why."""

# With the place of the indices among each one's results.
_PICK_AMONG_EQUALS = dict.fromkeys(("kthvalue", "median", "nanmedian", "sort", "topk"), 1)


def explanation(name, cause):
    # Results are compared in order, so the values agree if the first difference is in the second.
    is_in_indices = f"occurred for item [{_PICK_AMONG_EQUALS.get(name)}]" in cause
    if is_in_indices and "'stable': 'True'" not in cause:
        return "among equal elements, which index eager gives is unspecified"
    return None
