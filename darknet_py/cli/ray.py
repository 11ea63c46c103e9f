"""Join or start a Ray cluster, which takes this process's environment and logging."""

import logging
import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from darknet_py.common.cores import usable_cores
from darknet_py.common.errors import DarknetError, first_line
from darknet_py.common.files import home
from darknet_py.common.installs import needs_extra
from darknet_py.common.redaction import redact

LOCAL = "local"


@contextmanager
def _environment(changes: dict[str, str]) -> Iterator[None]:
    before = os.environ.copy()
    os.environ.update(changes)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Ray, joined to the cluster at `address` or to a private one on loopback."""
    environment = {"RAY_USAGE_STATS_ENABLED": "0"}
    with tempfile.TemporaryDirectory() as folder:
        if address == LOCAL:
            # Even with statistics off, Ray asks cloud metadata services where it runs, unless
            # it finds this file in its home.
            Path(folder, "ray_bootstrap_config.yaml").write_text("{}\n")
            environment |= {
                "HOME": folder,
                "DPY_HOME": str(home().absolute()),
                "PYTHONUSERBASE": site.getuserbase(),
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: listen on loopback only
            }
        with _environment(environment):
            with needs_extra("ray", "--ray"):
                import ray
                import ray.data
            # Whatever `log_to_driver` says, Ray reports a dead worker on stdout, among our results.
            ray._private.worker._worker_logs_enabled = False
            local = (
                {"include_dashboard": False, "num_cpus": usable_cores()} if address == LOCAL else {}
            )
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local)
            except (OSError, ValueError) as error:
                raise DarknetError(
                    f"cannot join Ray at {redact(address)} ({first_line(error)})"
                ) from error
            try:
                logging.getLogger("ray.data").setLevel(logging.CRITICAL)
                yield
            except ray.exceptions.RayError as error:
                raise DarknetError(
                    f"the Ray job failed ({first_line(error)}); check the cluster's logs, and "
                    "that its workers have this version of darknet_py"
                ) from error
            finally:
                ray.shutdown()
