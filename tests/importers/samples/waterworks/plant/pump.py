"""Reports the tank's volume every second minute, and pumps the flow that it was last told."""

import sys

import helics as h

federate = h.helicsCreateCombinationFederateFromConfig(sys.argv[1])
volume, output = federate.get_subscription_by_index(0), federate.get_publication_by_index(0)
radio = federate.get_endpoint_by_index(0)
federate.enter_executing_mode()
flow = 0
for time in range(60, 601, 60):
    federate.request_time(time)
    while radio.has_message():
        flow = int(radio.get_message().data)
    output.publish(float(flow))
    if time % 120 == 0:
        h.helicsEndpointSendBytes(radio, f"{volume.double:.3f}".encode())
federate.request_time(h.HELICS_TIME_MAXTIME)
federate.disconnect()
