import pytest

import interp


@pytest.fixture
def read_saved(tmp_path):
    """Save text or bytes, and read them as a source."""

    def read(kind, content, keys="", name="saved.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return interp.source(f"{kind}:{tmp_path / name}{keys}")

    return read
