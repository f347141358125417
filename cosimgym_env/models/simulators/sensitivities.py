"""How a grid's voltages, loadings and losses change with its inputs, near an operating point."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.models.simulators.grid import Grid

#: The outputs that contain the losses, each with the factor that takes its share of the complex loss.
WITH_LOSSES = {"losses": 1, "P": 1, "Q": -1j}


class Sensitivities:
    """Finite differences of the power flow at `inputs`, each of whose `columns` moves by its `changes`.

    Voltages and complex currents are nearly linear in the powers, unlike loadings and losses. So these
    differences give the gradients wherever the voltages are similar, whichever way the power flows there.
    """

    def __init__(
        self, grid: Grid, inputs: FloatArray, local: float, columns: NDArray[np.intp], changes: FloatArray
    ) -> None:
        trials = np.tile(inputs, (1 + len(columns), 1))
        trials[1 + np.arange(len(columns)), columns] += changes
        flows = grid.flows(trials, np.full(len(trials), local), holds_controls=True)
        is_solved = (flows.converged[0] & flows.converged[1:])[:, None]

        def slopes(values: NDArray[Any]) -> NDArray[Any]:
            return np.where(is_solved, values[1:] - values[0], 0).T / changes

        self._parts = {output: slopes(each) for output, each in flows.parts.items()}
        self._at_inputs = {output: each[0] for output, each in flows.parts.items()}
        currents = slopes(flows.currents)
        # A branch loses its impedance times the square of its current, which its ends share.
        lost, squares = np.zeros((2, len(flows.branches)), complex)
        np.add.at(lost, flows.branches, (slopes(flows.voltages) * currents.conj()).sum(axis=1))
        np.add.at(squares, flows.branches, (abs(currents) ** 2).sum(axis=1))
        self._impedances = (lost / np.where(squares == 0, 1, squares))[flows.branches]
        self._currents = currents
        # A finite difference of a square is its slope halfway.
        self._halfway = flows.currents[0, :, None] + currents * changes / 2

    def spans(self, output: str, widths: FloatArray) -> FloatArray:
        """How far each part of the output can move, if each column moves by its width."""
        return np.asarray(abs(self._parts[output]) @ widths)

    def linear(
        self, output: str, parts: NDArray[np.intp], directions: NDArray[Any], moves: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """For each case, that part in that direction: at the operating point, and its growth by `moves`."""
        growth = np.einsum("...i,...i", self._parts[output][parts], moves)
        return (directions.conj() * self._at_inputs[output][parts]).real, (directions.conj() * growth).real

    def gradients(
        self,
        output: str,
        parts: NDArray[np.intp],
        directions: NDArray[Any],
        currents: Any,
        columns: slice = slice(None),
    ) -> FloatArray:
        """For each case, how that part grows in that direction, for a unit of each of those columns.

        Only the outputs `WITH_LOSSES` need the cases' `currents`.
        """
        gradients: FloatArray = (directions.conj()[..., None] * self._parts[output][parts, columns]).real
        if output in WITH_LOSSES:
            weighted = 2 * (WITH_LOSSES[output] * self._impedances).real[:, None] * self._currents.conj()
            of_losses = currents @ weighted - (self._halfway * weighted).sum(axis=0)
            gradients = gradients + of_losses.real[..., columns]
        return gradients
