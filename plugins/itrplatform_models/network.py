"""A perceptron with one hidden layer, whose weight decay is set by the evidence (MacKay, 1992).

The model of the standardized target, or of its log-odds if it is 0 or 1, is

    f(x) = intercept + sum over h of output[h] * tanh(bias[h] + weights[h] @ x)

The weights that leave input `j` have a normal prior with precision `decay[j]`. Fitting alternates between a
Levenberg-Marquardt step towards the posterior mode, and MacKay's update

    decay[j] = (number of j's weights that the data determine) / (their sum of squares)

So inputs that do not help fade out (automatic relevance determination), and no rows are spent on validation.
"""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import PositiveInt

from itrplatform import Column, Examples, Features, Floats, Ints, sample_rows

from .basis import choose_basis
from .fitted import Basis, Network, Sum, blocks
from .pooling import PoolsLevels
from .sketch import Sketch
from .targets import constant, learnable, linearized, loss, noise_variance
from .trees import split_gains

_STEPS_BEFORE_TUNING = 4
"""The update assumes weights near their mode, which random ones are not."""
_FIRST_DECAY_PER_INPUT = 6.0
"""Times the number of inputs. The network then starts out nearly linear."""
_CAUTION = 1.3
"""Multiplies each updated decay, because the evidence overrates a network that has fitted noise."""
_BIAS_DECAY, _OUTPUT_DECAY = 1.0, 20.0
"""Fixed: bends lie within a standard deviation or two of the mean, and no hidden unit does all the work."""
_DROPPED_ABOVE_DECAY = 3e3
"""The input's weights are then under about 0.02, and dropping it saves time."""
_SKETCH_ROWS = 4096
_RANKING_ROWS = 50_000
"""Enough for boosted trees to rank the inputs."""


class Perceptron(PoolsLevels):
    """A small tanh network, for smooth effects."""

    name = "mlp"

    hidden: PositiveInt = 10
    """The number of hidden units."""
    steps: PositiveInt = 60
    """The most Gauss-Newton steps."""
    max_inputs: PositiveInt = 30
    """With more inputs than this, boosted trees choose which to keep."""
    max_rows: PositiveInt = 1_000_000
    """With more rows than this, a seeded sample is used."""

    def fit_unpooled(self, examples: Examples, seed: int) -> Sum:
        examples = examples.take(sample_rows(len(examples.target), self.max_rows, seed))
        start = constant(examples)
        if not learnable(examples) or not len(basis := choose_basis(examples.features, tail=0.002)):
            return start
        if len(basis) > self.max_inputs:
            basis = basis.select(np.sort(_ranked_inputs(basis, examples, seed)[: self.max_inputs]))
        offset, scale = (0.0, 1.0) if start.log_odds else (start.intercept, float(examples.target.std()))
        scaled = replace(
            examples,
            target=(examples.target - offset) / scale,
            weights=examples.weights / examples.weights.mean(),
        )
        rng = np.random.default_rng(seed)
        inner = rng.normal(size=(len(basis) + 1, self.hidden)) * 0.5 / np.sqrt(len(basis))
        inner[-1] = rng.normal(size=self.hidden) * 0.5
        outputs = rng.normal(size=self.hidden) * _OUTPUT_DECAY**-0.5
        training = _Training(
            examples=scaled,
            log_odds=start.log_odds,
            inputs=np.pad(basis.expand_all(examples.features.values), ((0, 1), (0, 0)), constant_values=1),
            sketch=Sketch.of(scaled.weights, _SKETCH_ROWS, rng),
            kept=np.arange(len(basis)),
            flat=np.r_[inner.ravel(), outputs, start.intercept - offset],
            decay=np.r_[np.full(len(basis), _FIRST_DECAY_PER_INPUT * len(basis)), _BIAS_DECAY, _OUTPUT_DECAY],
        )
        training.run(self.steps)
        inner, outputs, intercept = training.layers(training.flat)
        network = Network(basis.select(training.kept), inner[:-1].T.copy(), inner[-1].copy(), scale * outputs)
        return Sum(offset + scale * intercept, (network,), start.log_odds)


@dataclass
class _Training:
    """Levenberg-Marquardt on the weights, alternating with updates of their decay."""

    examples: Examples
    log_odds: bool
    inputs: Floats
    """A row for each input still in use, then a row of ones."""
    sketch: Sketch
    kept: Ints
    flat: Floats
    """The weights of each row of `inputs`, then those of the output, then the intercept."""
    decay: Floats
    """One for each row of `inputs`, then one for the output's weights."""

    def layers(self, flat: Floats) -> tuple[Floats, Floats, float]:
        grouped = flat[:-1].reshape(len(self.decay), -1)
        return grouped[:-1], grouped[-1], float(flat[-1])

    def forward(self, flat: Floats) -> tuple[Floats, Floats]:
        inner, outputs, intercept = self.layers(flat)
        hidden = np.tanh(inner.T.astype(np.float32) @ self.inputs)
        return hidden, (outputs.astype(np.float32) @ hidden).astype(float) + intercept

    def loss(self, score: Floats) -> float:
        return loss(self.examples, score, self.log_odds)

    def gradient(self, hidden: Floats, score: Floats, problem: Examples) -> Floats:
        errors = (problem.weights * (problem.target - score)).astype(np.float32)
        inner = self.inputs @ ((1 - hidden**2) * errors).T * self.layers(self.flat)[1]
        return np.concatenate([inner.ravel(), hidden @ errors, [errors.sum(dtype=float)]])

    def curvature(self, hidden: Floats, weights: Floats) -> Floats:
        """Gauss and Newton's, from the rows of the sketch."""
        outputs = self.layers(self.flat)[1].astype(np.float32)[:, None]
        roots = np.sqrt(self.sketch.weigh(weights)).astype(np.float32)
        products = np.zeros((len(self.flat),) * 2)
        for block in blocks(len(roots)):
            rows, root = self.sketch.rows[block], roots[block]
            units = hidden.take(rows, axis=1)
            inner = self.inputs.take(rows, axis=1)[:, None] * (outputs * (1 - units**2) * root)
            jacobian = np.vstack([inner.reshape(-1, len(root)), units * root, root])
            products += jacobian @ jacobian.T
        return products

    def run(self, steps: int) -> None:
        damping, calm, (hidden, score) = 10.0, 0, self.forward(self.flat)
        for step in range(steps):
            problem = linearized(self.examples, score, self.log_odds)
            noise = max(noise_variance(problem, score), 1e-4)
            gradient = self.gradient(hidden, score, problem) / noise
            curvature = self.curvature(hidden, problem.weights) / noise
            prior = np.r_[np.repeat(self.decay, len(hidden)), 1e-6]
            before = self.loss(score) / noise + prior @ self.flat**2 / 2
            gained = 0.0
            while gained <= 0 and damping < 1e12:
                moved = self.flat + np.linalg.solve(
                    curvature + np.diag(prior + damping), gradient - prior * self.flat
                )
                hidden, score = self.forward(moved)
                gained = before - self.loss(score) / noise - prior @ moved**2 / 2
                damping = damping / 3 if gained > 0 else damping * 6 + 1e-3
            if not gained > 0:
                return
            self.flat = moved
            calm = calm + 1 if gained < 0.05 else 0
            if calm == 3:
                return
            if step >= _STEPS_BEFORE_TUNING:
                inputs = len(self.kept)
                self.tune(curvature, prior)
                if len(self.kept) < inputs:
                    hidden, score = self.forward(self.flat)

    def tune(self, curvature: Floats, prior: Floats) -> None:
        """Match each input's decay to the size of its weights, and drop the inputs that have faded out."""
        posterior = np.diag(np.linalg.inv(curvature + np.diag(prior + 1e-6 * np.diag(curvature))))
        determined = np.clip(1 - prior * posterior, 0, 1)[:-1].reshape(len(self.decay), -1).sum(axis=1)
        groups = self.flat[:-1].reshape(len(self.decay), -1)
        wanted = _CAUTION * (determined + 1e-3) / ((groups**2).sum(axis=1) + 1e-9)
        self.decay[:-2] = np.clip(wanted, np.maximum(self.decay / 3, 0.05), self.decay * 3)[:-2]
        alive = np.r_[self.decay[:-2] < _DROPPED_ABOVE_DECAY, True, True]
        if not alive.all():
            self.kept, self.inputs, self.decay = (
                self.kept[alive[:-2]],
                self.inputs[alive[:-1]],
                self.decay[alive],
            )
            self.flat = np.r_[groups[alive].ravel(), self.flat[-1]]


def _ranked_inputs(basis: Basis, examples: Examples, seed: int) -> Ints:
    sample = examples.take(sample_rows(len(examples.target), _RANKING_ROWS, seed))
    inputs = Features(basis.expand_all(sample.features.values).T, (Column(name="input"),) * len(basis))
    return np.argsort(-split_gains(replace(sample, features=inputs), seed), kind="stable")
