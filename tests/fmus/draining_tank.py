"""A draining tank, for pythonfmu to pack."""

from pythonfmu import Fmi2Causality, Fmi2Slave, Fmi2Variability, Real


class Tank(Fmi2Slave):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.inflow, self.level, self.area = 0.0, 1.0, 2.0
        self.register_variable(Real("inflow", causality=Fmi2Causality.input))
        self.register_variable(Real("level", causality=Fmi2Causality.output))
        self.register_variable(
            Real("area", causality=Fmi2Causality.parameter, variability=Fmi2Variability.fixed)
        )

    def do_step(self, current_time, step_size):
        if self.inflow < 0:
            raise ValueError("the pump cannot run backwards")
        self.level += (self.inflow - 1e-3 * self.level) * step_size / self.area
        return True
