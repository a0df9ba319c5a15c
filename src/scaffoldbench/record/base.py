"""The base class of stored records."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Base of everything that is stored. A field added later needs a default, so that old runs still open."""

    model_config = ConfigDict(frozen=True, defer_build=True)
