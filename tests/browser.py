"""Pages as headless Chromium renders them."""

import subprocess
import tempfile

_FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def dom(address):
    """The page's markup, once its scripts have run."""
    with tempfile.TemporaryDirectory() as profile:
        command = ["chromium", *_FLAGS, f"--user-data-dir={profile}", "--dump-dom", address]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    return done.stdout
