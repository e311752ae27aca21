import pytest


@pytest.fixture
def small_tiles(monkeypatch):
    """Tiles that cut through episodes, at sizes where a dense reference is cheap."""
    monkeypatch.setattr("gp_rl.operators.tiles.CPU_TILE", 7)
    monkeypatch.setattr("gp_rl.operators.tiles.GPU_TILE", 7)
