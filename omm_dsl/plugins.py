"""What the author of a backend or of a weight rule needs."""

from omm_dsl.engine.backends.conformance import Conformance, check_backend
from omm_dsl.engine.backends.protocol import Backend, Game
from omm_dsl.engine.rules.custom import Rule, Setting

__all__ = ["Backend", "Conformance", "Game", "Rule", "Setting", "check_backend"]
