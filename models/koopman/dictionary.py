"""Which functions of the state a Koopman model is built on."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qube_rt.models.koopman.lifting import Basis
from qube_rt.rt_core.errors import InputError, whole_number
from qube_rt.rt_core.plant import Array

FORMS = ("linear", "bilinear", "nonlinear")
MAX_FUNCTIONS = 4000  # the regression's memory grows with their square

Monomial = tuple[int, ...]  # the variables that it multiplies, in order


@dataclass(frozen=True)
class Dictionary:
    """The lifting functions ψ of a Koopman model.

    Args:
        degree: The highest degree of the monomials of the states.
        harmonics: Each monomial is also multiplied by sin kθ and cos kθ of each angle, for k up to this.
        angles: The indices of the states that are angles. With harmonics, they enter no product but through those.
        centres: The number of Gaussian radial basis functions, centred on random rows of the data.
    """

    degree: int = 1
    harmonics: int = 0
    angles: Sequence[int] = ()
    centres: int = 0

    def __post_init__(self) -> None:
        whole_number("the degree", self.degree, 1, 20)
        whole_number("the harmonics", self.harmonics, 0, 100)
        whole_number("the centres", self.centres, 0, MAX_FUNCTIONS)
        if self.harmonics and not len(self.angles):
            raise InputError("harmonics need `angles`: which states to take the sine and cosine of")


@dataclass(frozen=True)
class Layout:
    """The variables: `delays` + 1 states, then `input_delays` past inputs, each newest first; then the input."""

    states: int
    inputs: int
    delays: int
    input_delays: int

    @property
    def state_span(self) -> int:
        return self.states * (self.delays + 1)

    @property
    def span(self) -> int:
        return self.state_span + self.inputs * self.input_delays

    @property
    def history(self) -> int:
        """The rows that must come before a start."""
        return max(self.delays, self.input_delays)

    def embed(self, x: Array, u: Array) -> Array:
        """Delay-embed each row that has enough history, without the present input. Rows run along axis -2."""
        rows, skip = x.shape[-2], self.history
        states = [x[..., skip - lag : rows - lag, :] for lag in range(self.delays + 1)]
        inputs = [u[..., skip - lag : rows - lag, :] for lag in range(1, self.input_delays + 1)]
        return np.concatenate([*states, *inputs], axis=-1, dtype=np.float64)


def periodic_variables(dictionary: Dictionary, layout: Layout) -> list[int]:
    """The angles, and their delayed copies."""
    angles = [whole_number("an angle's index", angle, 0, layout.states - 1) for angle in dictionary.angles]
    copies = range(0, layout.state_span, layout.states)
    return [copy + angle for copy in copies for angle in angles] if dictionary.harmonics else []


def build_basis(
    dictionary: Dictionary, layout: Layout, form: str, centres: Array, widths: Array
) -> tuple[Basis, int]:
    """The regressors, and how many of them are ψ. ψ comes first, and starts with the variables themselves."""
    periodic = periodic_variables(dictionary, layout)
    plain = [index for index in range(layout.span) if index not in periodic]
    inputs = list(range(layout.span, layout.span + layout.inputs))
    waves = 1 + 2 * dictionary.harmonics * len(dictionary.angles)
    _check_size(dictionary, layout, form, len(plain), waves)

    def monomials(variables: list[int]) -> list[Monomial]:
        degrees = range(dictionary.degree + 1)
        return [term for d in degrees for term in itertools.combinations_with_replacement(variables, d)]

    psi: list[tuple[int, Monomial]] = [(0, (index,)) for index in range(layout.span)]
    products = list(itertools.product(range(waves), monomials(plain)))
    products += [(waves + centre, ()) for centre in range(dictionary.centres)]
    psi = list(dict.fromkeys([*psi, *products]))
    driven: list[tuple[int, Monomial]]
    if form == "linear":
        driven = [(0, (index,)) for index in inputs]
    elif form == "bilinear":
        driven = [(shape, (*term, index)) for index in inputs for shape, term in products]
    else:
        driven = list(itertools.product(range(waves), monomials(plain + inputs)))
    functions = list(dict.fromkeys([*psi, *driven]))
    terms = sorted({(), *(term for _, term in functions)}, key=lambda term: (len(term), term))
    place = {term: index for index, term in enumerate(terms)}

    def indices(values: Sequence[int]) -> np.ndarray:
        return np.array(values, dtype=np.int64)

    basis = Basis(
        parent=indices([place[term[:-1]] for term in terms]),
        factor=indices([term[-1] if term else 0 for term in terms]),
        angles=indices(dictionary.angles if dictionary.harmonics else ()),
        harmonics=dictionary.harmonics,
        centres=centres,
        widths=widths,
        shape=indices([shape for shape, _ in functions]),
        monomial=indices([place[term] for _, term in functions]),
    )
    return basis, len(psi)


def _check_size(dictionary: Dictionary, layout: Layout, form: str, plain: int, waves: int) -> None:
    variables = plain + (layout.inputs if form == "nonlinear" else 0)
    products = waves * math.comb(variables + dictionary.degree, variables)
    size = products + dictionary.centres + layout.span - plain
    size *= 1 + layout.inputs if form == "bilinear" else 1
    if size > MAX_FUNCTIONS:
        raise InputError(
            f"this dictionary has {size:,} functions, over the limit of {MAX_FUNCTIONS:,}. "
            "Lower the degree, the harmonics, the centres or the delays"
        )
