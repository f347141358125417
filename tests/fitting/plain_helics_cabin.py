"""A HELICS program that knows nothing of cosimgym: a heated cabin, an hour at a time for one day.

python plain_helics_cabin.py BROKER
"""

import sys

import helics as h

info = h.helicsCreateFederateInfo()
h.helicsFederateInfoSetCoreTypeFromString(info, "zmq")
h.helicsFederateInfoSetCoreInitString(info, f"--broker_address={sys.argv[1]}")
h.helicsFederateInfoSetTimeProperty(info, h.HELICS_PROPERTY_TIME_PERIOD, 3600)
federate = h.helicsCreateValueFederate("cabin", info)
outputs = [
    h.helicsFederateRegisterGlobalTypePublication(federate, f"cabin/{key}", "double", "") for key in "TP"
]
signal = h.helicsFederateRegisterSubscription(federate, "cabin/u", "")
h.helicsFederateEnterExecutingMode(federate)
temperature, power = 20.5, 0.0
for hour in range(25):
    if hour:
        h.helicsFederateRequestTime(federate, 3600 * hour)
        power = 1500 * h.helicsInputGetDouble(signal)
        temperature += 3600 * (3 * power - 100 * (temperature - 4)) / 1e7
    for output, value in zip(outputs, (temperature, power), strict=True):
        h.helicsPublicationPublishDouble(output, value)
h.helicsFederateDisconnect(federate)
