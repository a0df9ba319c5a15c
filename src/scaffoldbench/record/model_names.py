"""What a model's name says about it."""

from scaffoldbench.config import Spec

REFERENCE = "reference"
NOTHING = "nothing"
GOLD = "gold"
REPLAY = "replay"


def is_builtin(model: str) -> bool:
    """Whether it is one of the free models that check the harness and measure nothing."""
    return model in (REFERENCE, NOTHING, GOLD) or model.startswith(f"{REPLAY}/")


def without_price(model: str) -> str:
    """`PROVIDER/ID` without its `:price=`. For a user's own model, `price` is an argument like any other."""
    if ":price=" not in model:
        return model
    spec = Spec.parse(model)
    if "/" not in spec.name or ".py:" in spec.name:
        return model
    return str(Spec(spec.name, {key: value for key, value in spec.parameters.items() if key != "price"}))
