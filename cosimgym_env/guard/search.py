"""The search for the nearest actions that keep the limits, in all copies at once.

It corrects one broken limit after another, in a grid at one node or branch after another, and tries each
correction on the real models. Where limits conflict, it ends with the actions whose violations have the least
weighted sum.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.guard.effects import Effects
from cosimgym_env.guard.limits import Limit
from cosimgym_env.guard.paths import TINY, Bracket, Path
from cosimgym_env.guard.trials import Trial, Trials
from cosimgym_env.model_api.arrays import FloatArray, FloatOrArray, Mask
from cosimgym_env.optimisation.margins import needless

#: Corrections of one limit at the same node or branch, trials for each, and halvings of the way to rest.
_MOST_ATTEMPTS, _MOST_TRIALS, _HALVINGS = 6, 16, 7
#: A share of the most that the actions can do to a limit, which counts as nothing.
_ROUNDING = 1e-7
#: What a margin counts beside a limit itself.
_WEIGHT_OF_MARGINS = 1e-9


class Group:
    """Limits whose rows depend on the same actions. `members` has the columns of each row, filled with -1."""

    def __init__(self, limits: Sequence[Limit]) -> None:
        self.limits, self.owners = limits, limits[0].owners
        columns = [np.flatnonzero(self.owners == row) for row in range(limits[0].rows)]
        self.members = np.full((len(columns), max(1, *map(len, columns))), -1)
        for row, own in zip(self.members, columns, strict=True):
            row[: len(own)] = own
        self.weights = np.array([limit.weight for limit in limits])[:, None, None]
        #: Its limits only prepare for later steps.
        self.is_soft = not self.weights.any()
        self.tolerances = np.array([limit.tolerance for limit in limits]).T
        self.has_single_actions = self.members.shape[1] == 1

    def excess(self, trial: Trial) -> FloatArray:
        """Limits by copies by rows."""
        return np.array([trial.measured(limit.excess) for limit in self.limits])

    def changes(self, trial: Trial, effects: Effects) -> FloatArray:
        """Limits by levels by copies by columns."""
        return _or_zero(np.array([limit.changes(trial, effects) for limit in self.limits]))

    def by_row(self, values: FloatArray) -> FloatArray:
        """From a last axis of columns to two: rows and their members."""
        return values.take(self.members, axis=-1) * (self.members >= 0)


class Search:
    """`spacing` is the distance between two values of each column, or 0 if it is continuous."""

    def __init__(
        self, trials: Trials, effects: Effects, limits: Sequence[Limit], rest: FloatArray, spacing: FloatArray
    ) -> None:
        self._trials, self._effects, self._rest, self._spacing = trials, effects, rest, spacing
        self._ranges = np.maximum(np.ptp(effects.levels, axis=0), TINY)
        self._weighted = [each for each in limits if each.weight]
        alike: dict[tuple[bool, bytes, int], list[Limit]] = {}
        for limit in limits:
            alike.setdefault((limit.weight > 0, limit.owners.tobytes(), limit.rows), []).append(limit)
        groups = [Group(each) for each in alike.values()]
        self._groups = sorted(groups, key=lambda group: (not group.is_soft, group.members.shape[1]))

    def nearest(self, actions: FloatArray, prepares: bool) -> Trial:
        """Unless it `prepares`, it heeds only the limits that have a weight."""
        groups = [group for group in self._groups if prepares or not group.is_soft]
        trial = self._trials.run(actions)
        self._excess = {group: group.excess(trial) for group in groups}
        #: For each limit, the excess that no action can remove.
        self._unavoidable = {group: np.zeros(each.shape) for group, each in self._excess.items()}
        #: For each correction so far, the limit and its part, as the real and the imaginary part of a number.
        self._corrected = {group: list[NDArray[np.complex128]]() for group in groups}
        best, least = actions, self._violation(trial, _WEIGHT_OF_MARGINS)
        while any(map(self._is_broken, groups)):
            for group in groups:
                if self._is_broken(group) and (moved := self._correct(group, trial)) is not trial:
                    trial, self._excess = moved, {each: each.excess(moved) for each in groups}
                    violation = self._violation(trial, _WEIGHT_OF_MARGINS)
                    is_better = violation <= least * (1 + _ROUNDING)
                    best = np.where(is_better[:, None], trial.actions, best)
                    least = np.where(is_better, violation, least)
            for group in groups:
                if group.is_soft:  # only the first round prepares
                    self._unavoidable[group] += np.inf
        if not np.array_equal(best, trial.actions, equal_nan=True):
            trial = self._trials.run(best)
        return self._toward_rest(trial) if least.any() else trial

    def _is_broken(self, group: Group) -> bool:
        return bool((self._excess[group] > self._unavoidable[group]).any())

    def _violation(self, trial: Trial, of_margins: float = 0.0) -> FloatArray:
        total = np.zeros(len(trial.actions))
        for limit in self._weighted:
            excess = trial.measured(limit.excess)
            total += limit.weight * (np.fmax(excess - limit.margin, 0) + of_margins * np.fmax(excess, 0)).sum(
                axis=1
            )
        return total

    def _toward_rest(self, trial: Trial) -> Trial:
        """Corrections can undo each other. Where resting breaks the limits less, go as far as that needs."""
        actions, violation = trial.actions, self._violation(trial)
        if not violation.any():
            return trial
        moves = _or_zero(self._rest - actions) * (violation > 0)[:, None]

        def tried(share: FloatArray) -> tuple[FloatArray, FloatArray]:
            steps = np.rint(moves * share[:, None] / np.maximum(self._spacing, TINY))
            moved = actions + np.where(self._spacing > 0, steps * self._spacing, moves * share[:, None])
            return moved, self._violation(self._trials.run(moved))

        enough = np.ones(len(actions))
        best, least = tried(enough)
        helps = least < violation * (1 - _ROUNDING)
        if not helps.any():
            return trial
        moves *= helps[:, None]
        for halving in range(1, _HALVINGS + 1):
            moved, found = tried(enough - 0.5**halving)
            best = np.where((found <= least)[:, None], moved, best)
            enough, least = enough - 0.5**halving * (found <= least), np.minimum(found, least)
        return self._trials.run(np.where(helps[:, None], best, actions))

    def _correct(self, group: Group, trial: Trial) -> Trial:
        """In each copy and row, correct the limit of the group that needs the longest move."""
        excess, unavoidable, earlier = self._excess[group], self._unavoidable[group], self._corrected[group]
        changes = group.changes(trial, self._effects)
        spans = group.by_row(np.ptp(changes, axis=1)).sum(axis=3)
        spare = np.array(
            [needless(limit.margin, span) for limit, span in zip(group.limits, spans, strict=True)]
        )
        np.maximum(unavoidable, excess * (excess <= spare), out=unavoidable)
        needs = (excess - spare) / np.maximum(group.by_row(-changes.min(axis=1)).sum(axis=3), TINY)
        chosen = np.where(excess > unavoidable, needs, -1.0).argmax(axis=0)
        is_broken = (np.arange(len(excess))[:, None, None] == chosen) & (excess > unavoidable)
        excess, spare = ((is_broken * _or_zero(each)).sum(axis=0) for each in (excess - spare, spare))
        place = np.where(
            excess > 0, chosen + 1j * _of(chosen, [each.worst_part(trial) for each in group.limits]), np.nan
        )
        attempts = sum((each == place for each in earlier), np.zeros(place.shape))
        earlier.append(place)
        path = self._path(group, trial, changes, is_broken, excess, attempts)
        trial, left = self._follow(group, trial, path, chosen, excess, spare)
        is_spent = (path.gain >= path.gains.sum(axis=2)) | ((left >= excess) & (attempts > 1))
        np.copyto(unavoidable, (left + spare) * (1 + _ROUNDING), where=is_broken & is_spent & (left > 0))
        np.copyto(unavoidable, np.inf, where=is_broken & (attempts + 1 >= _MOST_ATTEMPTS))
        return trial

    def _path(
        self,
        group: Group,
        trial: Trial,
        changes: FloatArray,
        is_broken: Mask,
        excess: FloatArray,
        attempts: FloatArray,
    ) -> Path:
        moves = _or_zero(self._effects.levels[:, None] - trial.actions)
        gains = -(changes * is_broken.take(group.owners, axis=2)[:, None]).sum(axis=0)
        # Of the levels that help alike, as those of an empty battery do, take the nearest.
        level = (gains * (1 - _ROUNDING * abs(moves) / self._ranges)).argmax(axis=0)
        is_level = np.arange(len(moves))[:, None, None] == level
        moves, gains = (moves * is_level).sum(axis=0), np.maximum((gains * is_level).sum(axis=0), 0.0)
        lengths = np.maximum(abs(moves), 1e-12 * self._ranges)
        speeds, spacing = gains * (self._ranges / lengths) ** 2, self._spacing / lengths
        rooms = self._rooms(group, trial, changes, is_level)
        if self._spacing.any():
            rooms = np.where(spacing > 0, np.floor(rooms / np.maximum(spacing, TINY) + 1e-9) * spacing, rooms)
        moves, gains, spacing, rooms, speeds = map(group.by_row, (moves, gains, spacing, rooms, speeds))
        # The first attempt takes any help within the reserves, and the second within the limits.
        # Later ones go beyond them, unless that help is enough.
        is_late = np.array([(attempts > 0) | group.has_single_actions, attempts > 1])
        enough = excess * is_late + 10 * _ROUNDING * gains.sum(axis=2)
        helps = ((rooms[:2] * gains).sum(axis=3) > enough)[..., None] | group.is_soft
        most = np.where(helps[0], rooms[0], np.where(helps[1], rooms[1], rooms[2]))
        return Path(moves, gains, spacing, most, speeds)

    def _rooms(self, group: Group, trial: Trial, changes: FloatArray, is_level: Mask) -> FloatArray:
        """The share of each move that keeps its own device's reserves and limits, its limits alone, or none.

        A reserve pays no heed to limits, since those are corrected after it.
        """
        rooms = np.ones((3, *trial.actions.shape))
        for other, excess in self._excess.items():
            if other.has_single_actions and (other.is_soft or not group.is_soft):
                rises = changes if other is group else other.changes(trial, self._effects)
                rises = (rises * is_level).sum(axis=1)
                left = np.fmax(-excess, 0.0).take(other.owners, axis=2) * (1 - _ROUNDING)
                room = np.where(rises > left + 1e-12, left / np.maximum(rises, TINY), 1.0).min(axis=0)
                heeding = rooms[: 1 if other.is_soft else 2]
                np.minimum(heeding, room, out=heeding)
        return rooms

    def _follow(
        self,
        group: Group,
        start: Trial,
        path: Path,
        chosen: NDArray[np.intp],
        excess: FloatArray,
        spare: FloatArray,
    ) -> tuple[Trial, FloatArray]:
        """The trial in which the `chosen` limits are just kept, or are broken least, and their excess."""
        is_open = (excess > 0) & (path.gain > _ROUNDING * excess)
        if not is_open.any():
            return start, excess
        share, most = group.tolerances[:, chosen]
        slope, bend = _of(chosen, [each.curvature(start) for each in group.limits])
        bracket, trial = Bracket(excess, np.minimum(path.gain * share, most), slope, bend), start
        best = tried = np.zeros(path.moves.shape)
        for _ in range(_MOST_TRIALS):
            shares = np.where(is_open[..., None], path.shares(np.minimum(bracket.wanted, path.gain)), best)
            is_open &= (shares != best).any(axis=2)
            if not is_open.any():
                break
            trial, tried = self._trials.run(self._moved(group, start.actions, path.moves * shares)), shares
            found = _of(chosen, [each.excess_of_part(trial, start) for each in group.limits]) - spare
            gain = (path.gains * shares).sum(axis=2)
            is_better = is_open & ((found <= 0) | (found < excess))
            best, excess = np.where(is_better[..., None], shares, best), np.where(is_better, found, excess)
            is_open &= bracket.add(gain, found) & ((found <= 0) | (gain < path.gain * (1 - _ROUNDING)))
            if not is_open.any():
                break
        if (tried != best).any():
            trial = self._trials.run(self._moved(group, start.actions, path.moves * best))
        return trial, excess

    def _moved(self, group: Group, actions: FloatArray, moves: FloatArray) -> FloatArray:
        moved, is_member = actions.copy(), group.members >= 0
        moved[:, group.members[is_member]] += moves[:, is_member]
        return moved


def _of(chosen: NDArray[np.intp], values: Sequence[FloatOrArray]) -> FloatArray:
    """In each copy and row, the value of the chosen limit."""
    found = np.asarray(values[0])
    for at, value in enumerate(values[1:], 1):
        found = np.where(chosen == at, value, found)
    return found


def _or_zero(values: FloatArray) -> FloatArray:
    """An action that is left to its model is NaN, and stays so."""
    return np.where(values == values, values, 0.0)
