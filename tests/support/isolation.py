"""A pytest plugin that is loaded before any Hugging Face library: they then know no Hub but the one on loopback."""

import os
import tempfile

from loopback import SERVER, TOKEN

_HOME = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
for name in [name for name in os.environ if name.startswith("HF_")]:
    del os.environ[name]
os.environ.update(
    HF_ENDPOINT=SERVER.url,
    HF_HOME=_HOME.name,
    HF_TOKEN=TOKEN,
    HF_HUB_DISABLE_XET="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    LINKLM_CACHE=os.path.join(_HOME.name, "linklm"),
    # The models are tiny, and tests run side by side.
    OMP_NUM_THREADS="1",
    NO_PROXY="127.0.0.1",
    no_proxy="127.0.0.1",
)
