"""The OpInfo entries whose results may differ from eager's, and why."""

_PICK_AMONG_EQUALS = ("kthvalue", "median", "nanmedian", "sort", "topk")


def explanation(name, cause):
    # Results are compared in order, so the values agree if the first difference is in the second.
    is_a_tie = name in _PICK_AMONG_EQUALS and "occurred for item [1]" in cause
    is_a_tie |= name == "argsort" and "dtype=torch.bool" in cause  # Its other samples have no ties.
    if is_a_tie and "'stable': 'True'" not in cause:
        return "among equal elements, which index eager gives is unspecified"
    is_permuted = cause.endswith("reversed_axes") and "are not close" in cause
    if name.endswith("_scaled_dot_product_flash_attention_for_cpu") and is_permuted:
        return "eager's kernel reads the wrong elements unless the last axis is contiguous"
    if name == "masked_select" and "Runtime assertion failed" in cause:
        return "Dynamo bounds the count by the input's size before broadcasting, for every backend"
    return None
