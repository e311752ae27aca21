import pytest
import torch

from gp_rl.gp.episode.features import Features, InputFeatures, smooth_kernel


@pytest.mark.parametrize(("curved", "harmonics"), [(3, 12), (5, 5), (1, 1)])
def test_the_compiled_sums_and_products_are_those_of_the_features(curved, harmonics, monkeypatch):
    monkeypatch.setattr("gp_rl.gp.episode.features.COMPILED_VALUES", 0)
    inputs, lengths = 2 * torch.randn(900, 5), [1, 600, 299]
    features = InputFeatures(inputs, curved, harmonics)
    values, weights = features.at(inputs), torch.randn(len(features.scales), 2).double()
    monkeypatch.setattr(features, "_unscaled", None)
    sums = torch.stack([part.sum(0) for part in values.split(lengths)])
    torch.testing.assert_close(features.sums(inputs, lengths), sums, rtol=1e-5, atol=2e-4)
    torch.testing.assert_close(
        features.dot(inputs, weights), values @ weights, rtol=1e-5, atol=1e-4
    )


@pytest.mark.parametrize("chunk", [2**9, 2**19])
def test_sums_are_those_of_the_features_in_chunks_and_all_at_once(chunk, monkeypatch):
    monkeypatch.setattr("gp_rl.gp.episode.features.CHUNK_VALUES", chunk)
    inputs, lengths = 2 * torch.randn(60, 3), [1, 40, 19]
    features = InputFeatures(inputs, 2, 12)
    sums = torch.stack([part.sum(0) for part in features.at(inputs).split(lengths)])
    torch.testing.assert_close(features.sums(inputs, lengths), sums, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("width", [3, 300, 2100])
@torch.no_grad()
def test_frozen_features_give_what_the_features_do(width):
    reference = 5 + 3 * torch.randn(60, width)
    features = Features(reference, smooth_kernel(width - 1).double(), 16, 0, lines_only=1)
    weights, values = torch.randn(len(features.centre)).double(), 5 + 4 * torch.randn(9, width)
    expected = features.at(values) @ weights
    found = torch.from_numpy(features.frozen(weights)(values.numpy()))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * expected.std())
