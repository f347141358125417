"""The draining tank, for pythonfmu3 to pack."""

from pythonfmu3 import Float64, Fmi3Causality, Fmi3Slave, Fmi3Variability


class Tank(Fmi3Slave):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.inflow, self.level, self.area = 0.0, 1.0, 2.0
        self.time = 0.0
        self.register_variable(Float64("time", causality=Fmi3Causality.independent))
        self.register_variable(Float64("inflow", causality=Fmi3Causality.input))
        self.register_variable(Float64("level", causality=Fmi3Causality.output))
        self.register_variable(
            Float64("area", causality=Fmi3Causality.parameter, variability=Fmi3Variability.fixed)
        )

    def do_step(self, current_time, step_size):
        if self.inflow < 0:
            raise ValueError("the pump cannot run backwards")
        self.level += (self.inflow - 1e-3 * self.level) * step_size / self.area
        return True
