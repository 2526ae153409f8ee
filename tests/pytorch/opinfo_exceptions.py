"""The OpInfo entries whose results may differ from eager's, and why."""

_REASONS = {
    "over one element the gradient is 0, and eager's has a rounding error": "native_layer_norm nn.functional.layer_norm",
}


def explanation(name):
    return next((reason for reason, names in _REASONS.items() if name in names.split()), None)
