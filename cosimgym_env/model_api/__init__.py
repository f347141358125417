"""What a model is written against. Nothing here knows of scenarios, HELICS or Gymnasium."""

from cosimgym_env.model_api.base import Model, Port, Source, Values, require
from cosimgym_env.model_api.clock import Clock, Episode, Setting
from cosimgym_env.model_api.programme import Programme

__all__ = ["Clock", "Episode", "Model", "Port", "Programme", "Setting", "Source", "Values", "require"]
