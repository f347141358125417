"""Runs the `BaseModel` subclasses of a checkout of the original CosimGym."""

from cosimgym_env.importers.cosimgym.checkout.model import CheckoutModel

__all__ = ["CheckoutModel"]
