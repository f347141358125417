"""A tank that a pump fills, and from which a constant demand is drawn, for ten minutes."""

import os

import helics as h

federate = h.helicsCreateValueFederateFromConfig("tank_config.json")
flow, output = federate.get_subscription_by_index(0), federate.get_publication_by_index(0)
flow.set_default(0.0)
federate.enter_executing_mode()
volume = 100.0
for time in range(60, 601, 60):
    federate.request_time(time)
    volume += 60 * (flow.double - float(os.environ["DEMAND"]))
    output.publish(volume)
federate.request_time(h.HELICS_TIME_MAXTIME)
federate.disconnect()
