import subprocess
import sys
from pathlib import Path

import pytest

from clusters import require_root


@pytest.mark.slow(seconds=150)
@pytest.mark.timeout(600)
def test_no_durable_checkpoint_is_lost_to_a_partition_a_lost_node_or_a_requeue(tmp_path):
    require_root()
    # In a process namespace, the daemons end with the script, however that ends.
    namespaces = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    script = Path(__file__).with_name("network_faults.py")
    done = subprocess.run(
        [*namespaces, "sh", "-c", '"$@"; exit', "-", sys.executable, script, tmp_path]
    )
    assert done.returncode == 0, (tmp_path / "job.log").read_text()
