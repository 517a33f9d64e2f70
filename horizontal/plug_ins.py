"""Algorithms that an operator has installed. An analyst only names one, and gives it values."""

from pydantic_core import to_jsonable_python

from horizontal.core import Algorithm, Silos, arguments_of
from unpooled.errors import PolicyError, SpecError
from unpooled.plug_ins import installed
from unpooled.policy import Policy
from unpooled.specs.base import Spec
from unpooled.specs.strategies import PlugInModel
from unpooled.tasks.horizontal import PlugInResult, RunPlugIn

GROUP = "unpooled.horizontal"


def check_allowed(policy: Policy, name: str) -> None:
    if name not in policy.plug_ins:
        raise PolicyError(
            f"Its policy does not allow the plug-in {name!r}. "
            "Its operator may add that to `plug_ins` under [policy]."
        )


def check_model(policy: Policy, spec: Spec) -> None:
    if isinstance(spec, PlugInModel):
        check_allowed(policy, spec.name)


def load(name: str) -> Algorithm:
    algorithm = installed(GROUP, name)
    if not isinstance(algorithm, Algorithm) or not hasattr(algorithm, "drive"):
        raise SpecError(f"The entry point {name!r} must name an Algorithm that has a driver.")
    return algorithm


def drive(algorithm: Algorithm, silos: Silos, task: RunPlugIn) -> PlugInResult:
    arguments = arguments_of(algorithm.drive, Spec)(**task.arguments)
    value = algorithm.drive(silos, **vars(arguments))
    return PlugInResult(value=to_jsonable_python(value, fallback=lambda array: array.tolist()))
