def thrift(obs, action, prev_obs=None, **kwargs):
    warming = obs["farm.pen.0.T_indoor"] - prev_obs["farm.pen.0.T_indoor"] if prev_obs else 0.0
    return warming - obs["farm.pump.0.P_elec"] / 1000 - 10 * action["farm.pump.0.modulation"]
