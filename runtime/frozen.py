"""The base of everything that is stored or sent between processes."""

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    # Validators are built on first use, so that a process pays only for the types that it touches.
    model_config = ConfigDict(frozen=True, defer_build=True)


def build_all(base: type[BaseModel] = Frozen) -> None:
    """In a template, whose forks would each pay otherwise."""
    for model in base.__subclasses__():
        model.model_rebuild()
        build_all(model)
