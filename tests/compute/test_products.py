import pytest
import torch

from gp_rl.compute.products import product, rough_product


@pytest.mark.parametrize("rows", [3, 600])
def test_the_products_are_torchs_and_pass_gradients_on(rows):
    left, right = torch.randn(rows, 300).double(), torch.randn(300, 50).double()
    for other in (right, left.mT):
        torch.testing.assert_close(product(left, other), left @ other, rtol=0, atol=1e-11)
        torch.testing.assert_close(rough_product(left, other), left @ other, rtol=0, atol=3e-4)
    for function in (product, rough_product):
        (slopes,) = torch.autograd.grad(function(left.requires_grad_(), right).sum(), left)
        torch.testing.assert_close(slopes, right.sum(1).expand_as(left), rtol=0, atol=1e-4)
