# A PID controller pulls a mass on a spring to 0.5 m. There is no agent: cosimgym run spring
#
#     controller --force, same_step--> spring
#         ^------position, next_step-----'
#
# Each needs the other's output, so one link has to lag. Without next_step, planning refuses the loop.
name: spring
start_time: 2024-01-01T00:00:00
end_time: 2024-01-01T00:00:10
real_period: 0.02

federate_configs:
  controller:
    model: pid
    parameters: {kp: 20, ki: 30, kd: 8, low: -15, high: 15, input_units: m, output_units: N}
    init_state: {setpoint: 0.5}  # an input that nothing feeds keeps this value
    subscribes:
      - {key: measured, targets: [spring.0/position], causality: next_step}
  spring:
    model: spring
    parameters: {mass: 1, stiffness: 10, damping: 1}
    subscribes:
      - {key: force, targets: [controller.0/control]}
