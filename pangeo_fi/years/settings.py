"""The settings of the year network and of its maps."""

from itertools import pairwise
from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pangeo_fi.settings import Settings

Restarts = Annotated[int, Field(ge=1, le=1000)]
Share = Annotated[float, Field(ge=0, lt=1)]

MOST_UNITS = 10_000
"""The most hidden units in all. The paper has 40."""


class YearNetwork(Settings):
    """A network that tells the year from annual fields (Anderson & Stock, 2022), and how to prepare and test it."""

    modes: PositiveInt | Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = 250
    """The principal components kept of each variable, or as many as exist. Of several, validation chooses one."""
    hidden: tuple[PositiveInt, ...] = (20, 20)
    """The tanh units of each hidden layer, at most 10,000 in all."""
    ridge: NonNegativeFloat | Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)] = 6.0
    """The penalty on the squared weights. Of several, validation chooses one."""
    steps: PositiveInt | None = None
    """The steps of training: of scaled conjugate gradient or, with recombined runs, of six batches of Adam each. A wide
    network fits sooner, so by default there are 400 for up to 187 inputs, falling to 150 for 500 or more."""
    recombine: NonNegativeInt = 240
    """Add recombined copies of the training runs, to make this many in all. There are at most 15 of each, and 48 MB of
    their scores. 0 adds none."""
    baseline: tuple[int, int] | None = (1850, 1900)
    """The first and last of the years whose mean is taken from each run. None uses raw fields, as the paper does."""
    scale: Literal["shared", "each"] = "shared"
    """One scale for all the scores of a variable, so that faint modes stay faint, or one for each."""
    eof_weights: Literal["area"] | None = "area"
    """How cells weigh in the principal components."""
    eof_samples: Annotated[int, Field(ge=100)] | None = 2000
    """With more annual fields and more cells than this, find the components from every n-th year. None uses all."""
    grid: tuple[PositiveInt, PositiveInt] | None = None
    """The latitudes × longitudes to regrid to. By default, models on different grids go to 120 × 240."""
    validation: Share | tuple[str, ...] = 0.2
    """The share of the models that judge and choose the network, or their names."""
    test: Share | tuple[str, ...] = 0.0
    """The share of the models that take no part in the components, the fit or the choice, or their names."""
    refit: bool = True
    """Train the final network on the validation models too."""
    seed: NonNegativeInt = 0
    """Seeds the split of the models and the first weights."""

    @pydantic.field_validator("hidden")
    @classmethod
    def _can_be_trained(cls, hidden: tuple[int, ...]) -> tuple[int, ...]:
        if sum(hidden) > MOST_UNITS:
            weights = sum(inputs * units for inputs, units in pairwise([1, *hidden, 1]))
            raise ValueError(
                f"The network is too large: it has {sum(hidden):,} hidden units and at least {weights:,} weights. "
                f"The limit is {MOST_UNITS:,} units in all, and the paper has two layers of 20."
            )
        return hidden

    @pydantic.model_validator(mode="after")
    def _baseline_is_in_order(self) -> Self:
        if self.baseline and self.baseline[0] > self.baseline[1]:
            raise ValueError(f"baseline starts ({self.baseline[0]}) after it ends ({self.baseline[1]}).")
        return self

    @property
    def candidates(self) -> list[tuple[int, float]]:
        """Every pair of `modes` and `ridge`."""
        modes = self.modes if isinstance(self.modes, tuple) else (self.modes,)
        ridges = self.ridge if isinstance(self.ridge, tuple) else (self.ridge,)
        return [(int(count), ridge) for count in modes for ridge in ridges]

    @property
    def most_modes(self) -> int:
        """The modes of the largest candidate."""
        return max(modes for modes, _ in self.candidates)

    def steps_for(self, inputs: int) -> int:
        """The steps of training for a network with so many inputs."""
        return self.steps or min(max(75_000 // inputs, 150), 400)


class Moves(Settings):
    """How a search for the inputs of a year network moves. Lengths are in standard deviations of each score."""

    noise: NonNegativeFloat = 0.1
    """A search starts at the median scores, plus uniform noise of up to this much."""
    step: PositiveFloat = 0.001
    """The length of a move. Shorter ones take longer, and leave less noise in the maps."""
    steps: PositiveInt = 60_000
    """The most moves of one search."""
    tolerance: PositiveFloat = 0.5
    """A search has converged when the network's answer is within this many years of the target."""
    seed: NonNegativeInt = 0
    """Seeds the starts and the moves."""


class MapSearch(Moves):
    """The settings of `year_maps`."""

    restarts: Restarts = 20
    """The searches for each year. Every year starts from the same points."""
    method: Literal["alopex", "gradient", "ridge"] = "alopex"
    """Alopex or gradient descent on the network, or the shortest way in a ridge regression on the same scores."""
