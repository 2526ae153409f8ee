"""tinygrad's own tests, run through the daemon."""
