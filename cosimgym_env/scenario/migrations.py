"""Updates the names of code that has been moved or deleted since a run stored its scenario."""

from typing import Any

from cosimgym_env.models.catalog import CHECKOUT_MODEL

_MOVED_MODELS = {"cosimgym_env.compat.checkout:CheckoutModel": CHECKOUT_MODEL}
#: Functions of the bundled scenarios that did what `optimum: auto` does.
_DELETED_OPTIMA = ("optima.py:linear", "optima.py:battery_behind_meter")


def migrate(data: dict[str, Any], is_in_bundled_folder: bool) -> None:
    """Change the data in place. It has not been validated yet."""
    evaluation, federates = data.get("evaluation"), data.get("federate_configs")
    if is_in_bundled_folder and isinstance(evaluation, dict) and evaluation.get("optimum") in _DELETED_OPTIMA:
        del evaluation["optimum"]
    for federate in federates.values() if isinstance(federates, dict) else ():
        if isinstance(federate, dict) and isinstance(model := federate.get("model"), str):
            federate["model"] = _MOVED_MODELS.get(model, model)
