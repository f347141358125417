"""The base classes of models, and their ports."""

import importlib
from collections.abc import Mapping
from dataclasses import Field, dataclass, fields, is_dataclass
from datetime import datetime
from types import ModuleType
from typing import Any, ClassVar, Literal, get_args

from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.model_api.arrays import FloatArray, FloatOrArray
from cosimgym_env.model_api.clock import Clock, Episode, Setting
from cosimgym_env.model_api.programme import Programme

ValueType = Literal["double", "integer", "boolean", "string", "complex", "vector"]
#: Inputs or outputs, by the names of their ports. A value's type follows from its port, and from whether
#: the model is vectorised.
Values = dict[str, Any]


@dataclass(frozen=True)
class Port:
    """One input or output of a model.

    Raises:
        CosimError: The type is unknown, or `low` is above `high`.
    """

    #: Such as `"kW"`. Values are converted to them along links. A port without units takes any.
    units: str | None = None
    #: The lower bound in the action or observation space. An action is clipped to it, but no other value is.
    low: float | None = None
    #: The upper bound, likewise.
    high: float | None = None
    #: What an input reads when nothing feeds it.
    default: Any = None
    #: The output is known when its step begins, so the agent may see it before it acts.
    known_ahead: bool = False
    #: `double`, `integer`, `boolean`, `string`, `complex` or `vector`.
    type: ValueType = "double"
    #: The length of a `vector`. It is needed only to observe it.
    size: int | None = None
    #: `cosimgym models` shows it.
    description: str = ""
    #: The output is a value at the end of its step, and not one for the whole step, so plots and tables put
    #: it under that time. Left at None, this holds for a temperature, a length, a pressure and `soc`, unless
    #: the output is `known_ahead` or the model has no inputs.
    is_state: bool | None = None

    def __post_init__(self) -> None:
        if self.type not in get_args(ValueType):
            raise CosimError(f"unknown port type '{self.type}'. {suggest(self.type, get_args(ValueType))}")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise CosimError(f"a port's low ({self.low}) is above its high ({self.high}); swap them")

    @property
    def is_number(self) -> bool:
        """Whether the type is `double`, `integer` or `boolean`."""
        return self.type in ("double", "integer", "boolean")


class Model:
    """One simulator. Subclass it as a dataclass: the fields are the scenario's `parameters`.

    Fields are validated against their annotations, and a `Path` is resolved from the scenario file.
    `inputs` and `outputs` are class attributes or, where they depend on parameters, set in `prepare`.

    With `vectorised = True` one object serves all instances and env copies. Numeric parameters, inputs,
    `init_state` and the clock's times are then NumPy arrays that broadcast to (copies, instances), or
    plain floats where they are the same throughout, so write equations that hold for both. When only some
    copies reset, the others get their state back.

    A model's state is its attributes, unless it implements `get_state` and `set_state`. Snapshots, loops
    and partial resets all copy the state through these two methods.
    """

    inputs: Mapping[str, Port] = {}
    outputs: Mapping[str, Port] = {}
    vectorised: ClassVar[bool] = False
    #: A vectorised model with `vector` ports serves all copies only if it sets this. Its vectors
    #: are then arrays of objects that broadcast to (copies, instances), with one vector in each place.
    batches_vectors: ClassVar[bool] = False
    #: The `init_state` keys that are not ports. Left at None, they are whatever `reset` reads.
    states: ClassVar[tuple[str, ...] | None] = None
    #: The model keeps state in its process, such as a simulator's global engine. Each instance in each
    #: env copy then gets a process of its own. `prepare` may set this.
    one_per_process: bool = False
    #: The model spends its time waiting for a process of its own. Its objects are then reset and stepped
    #: at the same time, from one thread for each core.
    concurrent: ClassVar[bool] = False
    #: False where the state cannot be saved, not even by `get_state`. `prepare` may set this. A snapshot
    #: is then restored by replaying its episode, and the model cannot be part of a loop that iterates.
    can_save_state: bool = True
    #: Its methods only give the entries of the state new values. They change no array or other object in
    #: place, and `step` also works just after the episode's end. That makes it quicker to copy the state, and
    #: to reset only some copies of a vectorised model. A subclass does not inherit this.
    only_computes: ClassVar[bool] = False
    #: The outputs for which `constrain` gives only a least sum over the steps, such as a charge for a peak.
    #: A programme then allows nothing to read them but `total` terms with a positive weight.
    summed_costs: ClassVar[tuple[str, ...]] = ()
    #: If `constrain` only approximates `step`: how it differs, with the size of the error. An evaluation
    #: quotes this, and takes the optimum for no bound. `prepare` may set it.
    approximation: str = ""

    def prepare(self, setting: Setting) -> None:
        """Check parameters, load data and set ports; raise `ParameterError` to refuse a parameter.

        Called once for each object, including one that planning makes only to learn the ports.
        """

    def reset(self, episode: Episode) -> Values:
        """Return to the initial state, and give the initial outputs.

        The object is used for many episodes, so assign every attribute that `step` changes. Other federates
        read the initial outputs until the first step. The agent can observe an output only if it has one.
        """
        return {}

    def step(self, inputs: Values, clock: Clock) -> Values:
        """Simulate from `clock.now` for `clock.dt` seconds, and give every output.

        `inputs` has every input, in the units of its port. Do not change an array in it. Give a flow as its
        mean over the step, and a state as it is at the end. If this raises, or if an output is missing or not
        finite, `env.step` raises a `FederateError`.
        """
        raise CosimError(f"{type(self).__name__} has no step(self, inputs, clock) method")

    def forecast(self, output: str, clock: Clock, lead: FloatArray) -> FloatOrArray:
        """Optional: `output` in the steps that begin `lead` seconds after `clock`, as foreseen at `clock`.

        `lead` is an array, and the result has one value for each of its entries, along the first axis.
        `clock.after(lead)` is the clock of those steps. It is called after each step and after `reset`,
        there with the clock one step before the start, and must not change the state.
        """
        raise CosimError(f"{type(self).__name__} cannot be forecast")

    def constrain(self, inputs: Values, clock: Clock, programme: Programme) -> Values:
        """Optional: what `step` does, as linear equations for all coming steps at once. Gives the outputs.

        The optimum and the MPC plan with it. Inputs and the clock's times have the axes steps, copies and
        instances. An input that actions affect is an expression: add to it, multiply it by known numbers,
        or hand it to `programme`. The object is in its present state, which this must not change.
        """
        raise CosimError(f"{type(self).__name__} states no constraints")

    def redraw(self, clock: Clock) -> None:
        """Optional: draw again, from `clock.episode`, what was drawn in advance and no output has shown.

        The MPC calls it on a copy of the model, before the step at `clock`, so that it cannot know those.
        """

    def correct(self, output: str, value: FloatOrArray, clock: Clock) -> None:
        """Optional: in live operation, make the state agree with the `value` that was measured at `clock`.

        It is called after `reset` and `step`, if the value differs from what they gave. Without it, the
        attribute is set that holds the output's value.
        """

    def sleep_until(self, clock: Clock) -> float | datetime | None:
        """Optional: called after each step, to skip steps until a time or a value of `clock.elapsed`.

        Outputs hold meanwhile. New input wakes the model, unless its federate is `uninterruptible`.
        """
        return None

    def get_state(self) -> Any:
        """All that `reset` and `step` change. By default, these are the object's attributes.

        Implement it, with `set_state`, to reach the state of a native library, or to leave out large data
        that never changes. The result must be picklable. It is copied at once, so it may share objects
        with the model.
        """
        slots = {each.name: getattr(self, each.name) for each in _slots(self)}
        return {key: value for key, value in vars(self).items() if key not in ("inputs", "outputs")} | slots

    def set_state(self, state: Any) -> None:
        """Continue from a copy of what `get_state` gave, which the model may keep.

        The state may come from another object, in another process. This object has the same parameters,
        and has been reset to the same episode before. It may have stepped since.
        """
        for key in vars(self).keys() - state.keys() - {"inputs", "outputs"}:
            delattr(self, key)
        for key, value in state.items():
            object.__setattr__(self, key, value)

    def close(self) -> None:
        """Release what the object holds. It may never have been reset."""


class Source(Model):
    """A model with no inputs and no state, such as a tariff or recorded weather. Implement `value` only.

    Its outputs depend on the clock and the episode alone. So the engine computes many steps in one call,
    computes only the outputs that are read, and takes forecasts from the same values.

    `value` may be called for any time, in any order and more than once, so it must change nothing. A subclass
    with a `step` or a `reset` of its own is run as an ordinary model.
    """

    vectorised = True
    states = ()

    def value(self, output: str, clock: Clock) -> FloatOrArray:
        """`output` in the step that begins at `clock`, as finite numbers that broadcast with its times.

        The clock's times are floats, or arrays with any number of axes whose last two are copies and
        instances. Draw with `clock.episode.uniform` or `normal`, with `clock.elapsed` as the index.
        """
        raise CosimError(f"{type(self).__name__} has no value(self, output, clock) method")

    def has_exact_forecast(self, output: str) -> bool:
        """Whether forecasts of `output` equal its later values. They do unless `forecast` is overridden."""
        return type(self).forecast is Source.forecast

    def reset(self, episode: Episode) -> Values:
        return self.step({}, Clock(episode, 0.0, episode.dt))

    def step(self, inputs: Values, clock: Clock) -> Values:
        return {output: self.value(output, clock) for output in self.outputs}

    def forecast(self, output: str, clock: Clock, lead: FloatArray) -> FloatOrArray:
        """The later values themselves. Override it to give forecasts an error."""
        return self.value(output, clock.after(lead)) + 0 * lead  # a constant gets a value for each lead

    def get_state(self) -> Any:
        return None if is_source(type(self)) else super().get_state()

    def set_state(self, state: Any) -> None:
        if state is not None:
            super().set_state(state)


def is_source(model: type[Model]) -> bool:
    """A subclass that has a `step` or a `reset` of its own is an ordinary model."""
    return issubclass(model, Source) and model.step is Source.step and model.reset is Source.reset


def _slots(model: Model) -> list[Field[Any]]:
    """The fields of a dataclass with `slots=True`, which `vars` does not show."""
    if not (hasattr(model, "__slots__") and is_dataclass(model)):
        return []
    return [each for each in fields(model) if hasattr(model, each.name)]


def implements(model: type[Model], method: str) -> bool:
    return getattr(model, method) is not getattr(Model, method)


def only_computes(model: type[Model]) -> bool:
    return bool(vars(model).get("only_computes"))


def states_constraints(model: type[Model]) -> bool:
    """A subclass with a `step` of its own does not inherit the constraints of another `step`."""
    for each in model.__mro__:
        if vars(each).keys() & {"step", "constrain"}:
            return "constrain" in vars(each) and each is not Model
    return False


def require(module: str, extra: str) -> ModuleType:
    """Import a heavy library, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise CosimError(
            f"this needs {error.name}, which comes with the extra '{extra}'. "
            f'In a checkout of cosimgym-env, run: pip install ".[{extra}]"'
        ) from error
