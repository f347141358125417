import pytest


@pytest.fixture
def save(tmp_path):
    def save(content):
        path = tmp_path / f"export{len(list(tmp_path.iterdir()))}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save
