"""linear_operator's own test cases. Their tolerances are loose; test_exact.py has tight ones."""

import unittest

import torch
from gpytorch import kernels
from linear_operator.test import linear_operator_test_case as cases

from gp_rl import episode_covariance
from tests.operators.reference import summing_matrix


def batch(lengths):
    steps = sum(lengths)
    return torch.randn(steps, 3).requires_grad_(), lengths, 0.2 + 0.3 * torch.rand(steps)


def dense_from_representation(operator):
    left, right = operator.left, operator.right
    squared = (left.points[:, None] - right.points[None]).square().sum(-1)
    if operator.state:  # the rational quadratic kernel
        lengthscale, alpha = map(torch.nn.functional.softplus, operator.state[:2])
        gram = (1 + squared / lengthscale**2 / (2 * alpha)) ** -alpha
    else:
        gram = (-squared / 2).exp()
    sums = [summing_matrix(side.lengths.tolist(), side.weights) for side in (left, right)]
    return sums[0].mT @ gram @ sums[1]


class TestGaussian(cases.LinearOperatorTestCase, unittest.TestCase):
    seed = 0
    should_test_sample = True
    kernel = kernels.RBFKernel

    def create_linear_op(self):
        return episode_covariance(self.kernel(), *batch([3, 1, 4, 2, 5]))

    def evaluate_linear_op(self, operator):
        return dense_from_representation(operator)


class TestAnyKernel(TestGaussian):
    kernel = kernels.RQKernel


class TestTwoBatches(cases.RectangularLinearOperatorTestCase, unittest.TestCase):
    seed = 0

    def create_linear_op(self):
        return episode_covariance(kernels.RQKernel(), *batch([3, 1, 4, 2]), other=batch([2, 5, 1]))

    def evaluate_linear_op(self, operator):
        return dense_from_representation(operator)
