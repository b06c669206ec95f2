"""Where a test's tape goes."""

import hashlib
import re
from pathlib import Path


def default_tape(node_id: str, test_file: Path) -> Path:
    """Relative to the test's folder. No two tests share one, even on a disk that ignores letter case."""
    name = node_id.partition("::")[2].replace("::", ".")
    name = re.sub(r"(?<=[\]\w])@[^\]]*$", "", name)  # xdist's loadgroup adds the group
    safe = re.sub(r"[^a-z0-9_.\[\]-]+", "_", name.lower())[:100]
    if safe != name:
        safe += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return Path("tapes", test_file.stem, f"{safe}.tape")
