"""Answers each report with a flow. It wakes only when a message arrives."""

import helics as h

federate = h.helicsCreateMessageFederateFromConfig("dispatcher.json")
desk = federate.get_endpoint_by_index(0)
federate.enter_executing_mode()
while federate.request_time(h.HELICS_TIME_MAXTIME) < 600:
    while desk.has_message():
        report = desk.get_message()
        h.helicsEndpointSendBytesTo(desk, b"2" if float(report.data) < 0.08 else b"0", report.original_source)
federate.disconnect()
