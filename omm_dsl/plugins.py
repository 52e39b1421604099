"""What the author of a backend needs: the protocol, its games, and the conformance suite."""

from omm_dsl.engine.backends.conformance import Conformance, check_backend
from omm_dsl.engine.backends.protocol import Backend, Game

__all__ = ["Backend", "Conformance", "Game", "check_backend"]
